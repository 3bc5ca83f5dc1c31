"""Parallel trajectory tempering (Béreux and others, 2024 and 2025), beside debolt's tempering toward centroids.

Its chains swap with samples of the machine's latest checkpoint, and the checkpoints give log Z along the way.
"""

from contextlib import ExitStack
from dataclasses import replace
from unittest.mock import patch

import numpy as np
from scipy.special import logsumexp, softmax

from ablation import STEPS, bit_sets, with_settings
from common import flat, main, show, splits, timed
from debolt import BoltzmannMachine, Flip, frechet_distance
from debolt.core import loop
from debolt.priors.boltzmann.learning import learner, training
from debolt.priors.boltzmann.network import Phase
from debolt.priors.boltzmann.sampling import annealing, exact

N_CHAINS = 128
N_KEPT = 1024  # samples of the latest checkpoint
MIN_ACCEPTANCE = 0.3  # Below this, the machine becomes the next checkpoint.
SWEEPS = 6
SETTLING_ROUNDS = 8


def log_weights(sampler, state):
    """Give the log weights of the states' first layer, with any second one summed out."""
    front = sampler.front(state).astype(np.float32)
    return exact._shared_log_weights(sampler.network, {0: front})  # noqa: SLF001


class TrajectoryChains:
    """A stand-in for `PersistentChains`."""

    def __init__(self, machine, stream):
        self.checkpoint = machine.sampler
        self.kept = annealing.population(self.checkpoint, N_KEPT, stream["kept"])
        self.state = self.kept[:N_CHAINS].copy()
        self.log_partition = annealing.log_partition(self.checkpoint, stream["start"], 0.01).value[0]
        self.acceptances = []  # of each new checkpoint with the one before

    def phase(self, sampler, _, stream):
        acceptance = self.swap(sampler, self.state, stream)
        if acceptance < MIN_ACCEPTANCE:
            self.add_checkpoint(sampler, stream["checkpoint"])
        run = sampler.sweep(self.state, SWEEPS, stream, averaged=1, odd_first=True)
        return Phase(sampler.unpack(self.state), run.probabilities, np.full(N_CHAINS, 1 / N_CHAINS))

    def log_ratios(self, sampler, state):
        return log_weights(sampler, state) - log_weights(self.checkpoint, state)

    def swap(self, sampler, state, stream):
        """Offer each chain one of the checkpoint's samples, and give the share that take it."""
        generator = stream["swap"].generator()
        offers = self.kept[generator.permutation(N_KEPT)[: len(state)]]
        gains = self.log_ratios(sampler, offers) - self.log_ratios(sampler, state)
        is_accepted = gains > -generator.exponential(size=len(state))
        state[is_accepted] = offers[is_accepted]
        return is_accepted.mean()

    def add_checkpoint(self, sampler, stream):
        log_ratios = self.log_ratios(sampler, self.kept).astype(float)
        self.log_partition += logsumexp(log_ratios) - np.log(N_KEPT)
        generator = stream["resample"].generator()
        survivors = generator.choice(N_KEPT, N_KEPT, p=softmax(log_ratios))
        state = self.kept[survivors]
        for number in range(SETTLING_ROUNDS):
            acceptance = self.swap(sampler, state, stream[number])
            sampler.sweep(state, SWEEPS, stream[number], odd_first=True)
        self.acceptances.append(acceptance)
        self.checkpoint = sampler
        self.kept = state


def unvalidated(fit, *_, **__):
    """Take every step with no snapshots, which couldn't hold these chains."""
    schedule = fit.learner.recipe.schedule
    batches = loop.batches(fit.split.training, schedule.batch_size, fit.stream["order"])
    state = loop.State(fit.learner, fit.data.channel)
    for _ in loop.take_steps(state, fit.data, batches, schedule, range(fit.learner.recipe.steps), fit.stream):
        pass
    return []


def trained(model, rows, by_trajectory):
    """Give the seconds that the fit took, and its `TrajectoryChains` if it had any."""
    made = []

    def new_chains(machine, _ladders, _replicas, stream):
        made.append(TrajectoryChains(machine, stream))
        return made[-1]

    with ExitStack() as patches:
        patches.enter_context(patch.object(training.Fit, "run", unvalidated))
        if by_trajectory:
            patches.enter_context(patch.object(learner.PersistentChains, "new", new_chains))
            patches.enter_context(with_settings(centroid_interval=0))
        with timed() as seconds:
            model.fit(rows)
    return seconds(), made[-1] if made else None


def bits(folder):
    noise = Flip(0.1)
    for name, (train, test) in bit_sets(folder).items():
        noisy = noise.corrupt(test[:1000], 2)
        for by_trajectory in (False, True):
            model = BoltzmannMachine(noise=noise, n_steps=STEPS, random_state=0)
            seconds, chains = trained(model, noise.corrupt(train, 1), by_trajectory)
            error = np.mean(model.denoise(noisy) != test[:1000])
            score = model.likelihood(noisy, effort=0.01).mean
            label = "centroids" if chains is None else f"{len(chains.acceptances)} checkpoints"
            show(f"{name}, {label}", bit_error=error, nats=score, seconds=seconds)


def lfw(folder, steps=600):
    """Li and Chen's diagonal 784-500 machine. Its samples here are from equilibrium, as each method finds it."""
    train, test = (flat(pixels) / 255 for pixels in splits(folder, "lfw"))
    for by_trajectory, rate in ((False, "auto"), (True, "auto"), (True, 2e-4)):
        model = BoltzmannMachine(500, covariance="diagonal", n_steps=steps, learning_rate=rate, random_state=0)
        seconds, chains = trained(model, train, by_trajectory)
        machine = replace(model.prior_, starts=None)
        stream = model.stream["benchmark"]
        by_annealing = annealing.log_partition(machine.sampler, stream, 0.02)
        figures = {"log_Z_forward": by_annealing.forward[0], "log_Z_reverse": by_annealing.reverse[0]}
        figures["annealed_Fréchet"] = frechet_distance(machine.sample(N_KEPT, stream), test)
        if chains is not None:
            chains.add_checkpoint(machine.sampler, stream)
            samples = machine._draw_rows(machine.sampler.front(chains.kept), stream)  # noqa: SLF001
            figures["trajectory_log_Z"] = chains.log_partition
            figures["trajectory_Fréchet"] = frechet_distance(samples, test)
            figures["checkpoints"] = len(chains.acceptances)
            figures["median_acceptance"] = np.median(chains.acceptances)
        show(f"rate {rate}", **figures, seconds=seconds)


if __name__ == "__main__":
    main([bits, lfw], __doc__)
