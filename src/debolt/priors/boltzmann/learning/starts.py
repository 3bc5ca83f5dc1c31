"""A last look at a trained machine: do its fresh samples resemble the data?

A stiff machine, such as a diagonal Gaussian one on faces, has many wells that no chain crosses. Training
shapes each well but can't weigh them, so the machine's equilibrium sits in whichever is deepest. Such a
machine keeps `starts`, states spread over the wells as the data is, and samples from chains begun there.
"""

from dataclasses import replace

import numpy as np

from debolt.priors.boltzmann.machine import Machine
from debolt.priors.boltzmann.sampling import inference
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import Stream

MOST_STARTS = 4096

_FRESH = 512
_AXES = 12
_SWEEPS = 100


def with_starts_if_needed(machine: Machine, posterior: list[Array], stream: Stream) -> Machine:
    """`posterior` is each binary layer's bits, drawn given some training rows."""
    sampler = machine.sampler
    reference = machine.inputs(posterior)
    front = []
    for look in (stream, stream["again"], stream["last"]):  # One batch of annealed chains can be unlucky.
        front.append(inference.draw_front(sampler, _FRESH, look)[:, 0])
        if (fresh := _mismatch(machine.inputs(machine.network.split(np.vstack(front))), reference)) < 0.08:
            return machine
    state = sampler.pack(posterior)
    sampler.sweep(state, _SWEEPS, stream["away"])  # so that the model holds no training row
    layers = sampler.unpack(state)
    if _mismatch(machine.inputs([layer[:_FRESH] for layer in layers]), reference) > fresh / 2:
        return machine
    return replace(machine, starts=np.packbits(np.hstack(layers), axis=1))


def _mismatch(samples: Array, reference: Array) -> float:
    """How far the means and spreads differ on the reference's leading axes, as a share of its variance there."""
    centre = reference.mean(axis=0)
    axes = np.linalg.svd(reference[:1024] - centre, full_matrices=False)[2][:_AXES].T
    own, wanted = (samples - centre) @ axes, (reference - centre) @ axes
    gaps = np.square(own.mean(axis=0)) + np.square(own.std(axis=0) - wanted.std(axis=0))
    return float(gaps.sum() / (wanted.var(axis=0).sum() + 1))
