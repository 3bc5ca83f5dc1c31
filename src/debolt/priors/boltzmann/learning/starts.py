"""A last look at a trained machine: do its fresh samples resemble the data?

A machine that doesn't mix, such as a diagonal Gaussian one on faces, has many modes that no chain moves between.
Training shapes each mode but can't weigh them, so the machine's equilibrium sits in whichever is deepest. Such a
machine keeps `starts`, states spread over the modes as the data is, and samples from chains begun there.
"""

from dataclasses import replace

import numpy as np

from debolt.core.privacy import MIN_ROWS
from debolt.priors.boltzmann.machine import Machine
from debolt.priors.boltzmann.sampling import inference
from debolt.runtime.arrays import Array
from debolt.runtime.parallel import matmul
from debolt.runtime.randomness import Stream

MAX_STARTS = 4096  # More give more varied samples, but finding their neighbours takes the square of this in memory.

# Samples are compared with the data on a few of its leading principal axes, which a few hundred can measure.
_SAMPLES_A_BATCH = 512
_N_AXES = 12
_ROWS_FOR_AXES = 1024
_MAX_MISMATCH = 0.08  # Lower, more machines would give up equilibrium samples for stored starts.
_OUTLYING_SHARE = 0.1  # These loneliest states get no further help to be neighbours, so an outlier is nobody's.
_SETTLING_SWEEPS = 100  # A row's state, or a blend of several, isn't typical of the machine until it has settled.


def with_starts_if_needed(machine: Machine, posterior: list[Array], stream: Stream) -> Machine:
    """Give the machine stored starts, if its fresh samples are unlike the data and samples from starts are more like.

    `posterior` is each layer's (rows, size) states, drawn given some training rows.
    """
    sampler = machine.sampler
    reference = machine.inputs(posterior)
    settled_layers = _settled(machine, [layer[:_SAMPLES_A_BATCH] for layer in posterior], stream["away"])
    tolerated = max(_MAX_MISMATCH, 2 * _mismatch(machine.inputs(settled_layers), reference))
    fresh_states = []
    for attempt in (stream, stream["again"], stream["last"]):  # One batch of annealed chains can mislead by chance.
        fresh_states.append(inference.draw_front(sampler, _SAMPLES_A_BATCH, attempt)[:, 0])
        fresh_layers = machine.network.split(np.vstack(fresh_states))
        if _mismatch(machine.inputs(fresh_layers), reference) < tolerated:
            return machine
    return replace(machine, starts=blended_starts(machine, posterior, stream["blend"]))


def blended_starts(machine: Machine, layers: list[Array], stream: Stream) -> Array:
    """Give packed states that are spread as these rows' `layers` are, but of which none comes from one row.

    A machine that needs starts doesn't mix, so sweeps alone would leave each where its row is. Instead each unit is
    taken from one of the row's five nearest neighbours, at random. The row itself gives nothing, so an outlier is lost.
    """
    states = np.hstack(layers)
    n_neighbours = int(np.clip(len(states) - 1, 1, MIN_ROWS))
    neighbours = _neighbours(states, n_neighbours)

    # A categorical unit's states all come from the same neighbour, so that exactly one is on.
    widths = np.concatenate([[1] * layer.bits + list(layer.groups) for layer in machine.network.layers])
    picks = stream["picks"].generator().integers(n_neighbours, size=(len(states), len(widths)), dtype=np.uint8)
    donors = np.take_along_axis(neighbours, np.repeat(picks, widths, axis=1), axis=1)
    blended = np.take_along_axis(states, donors, axis=0)

    settled = _settled(machine, machine.network.split(blended), stream["settle"])
    return np.packbits(np.hstack(settled), axis=1)


def _neighbours(states: Array, count: int) -> Array:
    """Give the (rows, count) nearest other states, with a correction for hubs.

    Among many units, the most ordinary states are near every other, so blends would be too ordinary. A state is
    therefore near only by how much it is nearer than its own neighbours are.
    """
    signs = 2 * states.astype(np.float32) - 1
    agreements = matmul(signs, signs.T)
    np.fill_diagonal(agreements, -signs.shape[1])  # As though each state were its own opposite.
    hubness = np.partition(agreements, -count, axis=1)[:, -count:].mean(axis=1)
    agreements -= np.maximum(hubness, np.quantile(hubness, _OUTLYING_SHARE))
    np.fill_diagonal(agreements, -np.inf)
    return np.argpartition(agreements, -count, axis=1)[:, -count:]


def _settled(machine: Machine, layers: list[Array], stream: Stream) -> list[Array]:
    """Run a Gibbs chain from each of these states, and give where they end."""
    chains = machine.sampler.pack(layers)
    machine.sampler.sweep(chains, _SETTLING_SWEEPS, stream)
    return machine.sampler.unpack(chains)


def _mismatch(samples: Array, reference: Array) -> float:
    """Give how far the means and standard deviations differ on the reference's leading axes, over its variance."""
    centre = reference.mean(axis=0)
    _, _, all_axes = np.linalg.svd(reference[:_ROWS_FOR_AXES] - centre, full_matrices=False)
    axes = all_axes[:_N_AXES].T
    projected_samples = (samples - centre) @ axes
    projected_reference = (reference - centre) @ axes
    mean_gaps = projected_samples.mean(axis=0)
    std_gaps = projected_samples.std(axis=0) - projected_reference.std(axis=0)
    squared_gaps = np.square(mean_gaps) + np.square(std_gaps)
    return float(squared_gaps.sum() / (projected_reference.var(axis=0).sum() + 1))
