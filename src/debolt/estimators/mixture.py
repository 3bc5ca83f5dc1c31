"""The mixture prior as a scikit-learn estimator."""

from collections import deque
from typing import Any

import numpy as np

from debolt import progress
from debolt.arrays import Array
from debolt.channels import Channel
from debolt.errors import InputError
from debolt.estimators.base import Denoiser, is_auto, positive_integer
from debolt.priors.batches import likelihood
from debolt.priors.gaussian.start import gaussian_start
from debolt.priors.independent import clean_shares
from debolt.priors.mixture.discrete import BitMixture
from debolt.priors.mixture.gaussians import GaussianMixture
from debolt.priors.mixture.learner import MixtureLearner
from debolt.randomness import Stream
from debolt.tilt import Subset, TiltedRows
from debolt.training.checkpoints import Checkpoint
from debolt.training.loop import Plan, take_steps

MOST_ENTRIES = 2**26  # in all the covariances
_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
_CELLS_A_BATCH = 2**21
_SEARCH_ROWS = 30_000
_MOST_EPOCHS = 300
_BUDGET = 2e12  # The most multiplications for one size of mixture.


class Mixture(Denoiser):
    """A mixture for the clean rows behind noisy ones: of full-covariance Gaussians, or of independent bits.

    Parameters
    ----------
    n_components : int or "auto"
        "auto" grows the mixture until held-out noisy rows stop gaining.
    noise, visible, random_state, n_jobs, verbose
        As for `BoltzmannMachine`.

    Attributes
    ----------
    history_ : each number of components tried, with its held-out log-likelihood a row.
    weights_, means_, covariances_ : in the data's units. Bits have no covariances.
    """

    def __init__(
        self,
        n_components: Any = "auto",
        noise: Channel | None = None,
        *,
        visible: str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.noise = noise
        self.visible = visible
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @staticmethod
    def prior_type(binary: bool) -> type[BitMixture] | type[GaussianMixture]:
        return BitMixture if binary else GaussianMixture

    @property
    def weights_(self) -> Array:
        return self.prior_.shares

    @property
    def means_(self) -> Array:
        return self.prior_.means if self.prior_.binary else self.prior_.centre + self.prior_.units * self.prior_.means

    @property
    def covariances_(self) -> Array:
        return self.prior_.covariances * np.outer(self.prior_.units, self.prior_.units)

    def _learn(self, data: TiltedRows, binary: bool, stream: Stream, checkpoint: Checkpoint | None) -> Any:
        rows, columns = data.shape
        most = MOST_ENTRIES // (columns if binary else columns**2)
        wanted = None if is_auto(self.n_components) else positive_integer(self.n_components, "n_components")
        if (wanted or 1) > min(most, rows):
            raise InputError(f"{rows:,} rows of {columns:,} columns allow at most {min(most, rows):,} components")
        sizes = [size for size in _SIZES if size <= min(most, max(rows // 10, 1)) and size < (wanted or np.inf)]
        order = stream["split"].generator().permutation(rows)
        held = 0 if wanted else min(rows // 5, 10_000)
        searched, held_out = order[held : held + _SEARCH_ROWS], np.sort(order[:held])
        prior = best = starting_mixture(Subset(data, np.sort(searched)), binary, stream["start"])
        best_scores: Array = np.full(held, -np.inf)
        self.history_: list[tuple[int, float]] = []
        with progress.bar("Training", len(sizes) + 1) as report:
            for done, size in enumerate(sizes if held or wanted else []):
                prior = converged(prior, data, searched, size, stream[size], tolerance=1e-4)
                report(done + 1)
                if wanted:
                    best = prior
                    continue
                with progress.hidden():
                    scores = likelihood(prior, Subset(data, held_out), stream).rows
                self.history_.append((size, float(scores.mean())))
                if size == 1 or (scores - best_scores).mean() > (scores - best_scores).std() / np.sqrt(held):
                    best, best_scores = prior, scores
                elif size >= 2 * len(best.shares) + 2:
                    break
            return converged(best, data, order, wanted or len(best.shares), stream["all"], tolerance=1e-6)


def starting_mixture(data: TiltedRows, binary: bool, stream: Stream) -> Any:
    if binary:
        return BitMixture(np.ones(1), clean_shares(data, stream)[None])
    return GaussianMixture.of(gaussian_start(data, full=True, stream=stream).whitening)


def grown(data: TiltedRows, binary: bool, components: int, stream: Stream) -> Any:
    """A mixture of this size on a fixed budget, from rows that are in a random order: a few epochs at each doubling."""
    rows = np.arange(data.shape[0])
    prior = starting_mixture(Subset(data, rows[:20_000]), binary, stream["start"])
    sizes = np.unique(np.geomspace(1, components, 2 * components.bit_length()).round().astype(int))
    with progress.bar("Training", sizes.sum() + 4 * components) as report:
        for done, size in zip(sizes.cumsum(), sizes, strict=True):
            prior = converged(prior, data, rows[: max(20_000, 800 * size)], size, stream[size], 0, epochs=4)
            report(done)
        return converged(prior, data, rows, components, stream["all"], 0, epochs=8)


def converged(
    prior: Any,
    data: TiltedRows,
    rows: Array,
    components: int,
    stream: Stream,
    tolerance: float,
    epochs: int | None = None,
) -> Any:
    """Grow a mixture, then run the loop until an epoch gains less than `tolerance` nats a cell."""
    columns = data.shape[1]
    learner = MixtureLearner(prior, len(rows))
    learner.grow(components, stream["grow"].generator())
    plan = Plan(0, max(_CELLS_A_BATCH // columns, 1), cooling=False)
    batches = -(-len(rows) // plan.batch_size)
    tilt = data.tilt(rows[:256])
    alike = learner.prior.binary or (tilt.variance.ndim == 1 and tilt.seen.all())  # type: ignore[union-attr]
    cost = len(rows) * components * (10 * columns if prior.binary else columns**2 if alike else 10 * columns**3)
    # Twins part slowly at first, which must not be taken for convergence.
    least = 12 if components > len(prior.shares) else 2
    for epoch in range(epochs or int(np.clip(_BUDGET / cost, 4, _MOST_EPOCHS))):
        before = learner.score
        deque(take_steps(learner, data, rows, plan, range(epoch * batches, (epoch + 1) * batches), stream), maxlen=0)
        if epoch >= least and learner.score - before < tolerance * columns:
            break
    return learner.prior
