"""Measuring one point of a rate-distortion curve, for a prior that has been fitted."""

from dataclasses import dataclass, field

import numpy as np

from debolt.channels import Distortion, observe
from debolt.core import queries
from debolt.core.kinds import ColumnKinds
from debolt.core.moments import Moments
from debolt.core.prior import Prior
from debolt.priors.estimator import PriorEstimator
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.randomness import Stream

_MAX_CODE_BITS = 14  # Each further bit doubles the search for every row's nearest codeword.
_COSTS_A_BLOCK = 2**22  # Rows times codewords, which bounds the memory of that search.
# Many rows average their errors from AIS away, so past this many each gets less effort, down to the minimum.
_FULL_EFFORT_ROWS = 2000
_MIN_EFFORT = 0.2
_MIN_EFFORT_IF_FEW = 0.03  # With less, AIS understates its own error.


@dataclass(frozen=True)
class Point:
    """A point that lies on or above the true rate-distortion curve.

    Attributes
    ----------
    beta : float
        The slope, in nats a unit of distortion.
    distortion : float
        Summed over a row.
    rate : float
        In bits a row.
    free_energy : float
        F = R + βD, in nats.
    distortion_error, rate_error, free_energy_error : float
        Standard errors, over the rows and from annealed importance sampling (AIS).
    converged : bool
        False if AIS left F in doubt, in which case only `rate_error` should be believed.
    prior : str
        The name of the prior that gave it.
    code_bits : int or None
        The size, in bits, of a random codebook from the learnt P(y). None if the rate is too high to try one.
    code_distortion : float or None
        What that codebook achieves.
    model : estimator or prior
        The fitted estimator or, for a Gaussian or a low-rank mixture, the prior alone.
    """

    beta: float
    distortion: float
    rate: float
    distortion_error: float
    rate_error: float
    free_energy: float
    free_energy_error: float
    converged: bool
    prior: str
    code_bits: int | None
    code_distortion: float | None
    model: PriorEstimator | Prior = field(repr=False, compare=False)


@dataclass(frozen=True)
class Candidate:
    """A prior that has been fitted at one β.

    Attributes
    ----------
    name : str
    prior : Prior
    estimator : PriorEstimator or None
        The one that holds the prior, if any does.
    """

    name: str
    prior: Prior
    estimator: PriorEstimator | None = None


def measure_point(candidate: Candidate, channel: Distortion, rows: Array, kinds: ColumnKinds, stream: Stream) -> Point:
    """Measure the distortion and the rate of coding held-out rows by the candidate's posterior."""
    data = observe(rows, channel, kinds)
    likelihood = queries.likelihood(candidate.prior, data, stream["score"], _effort(len(rows)))
    batches = queries.posteriors(candidate.prior, data, stream["code"], with_variance=True)
    distortions = np.concatenate([channel.distortion(rows[batch], kinds, moments) for batch, moments in batches])
    rates = (-likelihood.rows - channel.beta * distortions) / np.log(2)
    rate = max(float(rates.mean()), 0.0)

    code_bits = int(np.ceil(rate)) + 1
    has_codebook = code_bits <= _MAX_CODE_BITS
    achieved = None
    if has_codebook:
        codebook = candidate.prior.sample(2**code_bits, stream["words"])
        achieved = code_distortion(codebook, rows, kinds, channel)
    return Point(
        beta=channel.beta,
        distortion=float(distortions.mean()),
        rate=rate,
        distortion_error=_standard_error(distortions),
        rate_error=_standard_error(rates, likelihood.standard_error / np.log(2)),
        free_energy=-likelihood.mean,
        free_energy_error=_standard_error(likelihood.rows, likelihood.standard_error),
        converged=likelihood.converged,
        prior=candidate.name,
        code_bits=code_bits if has_codebook else None,
        code_distortion=achieved,
        model=candidate.prior if candidate.estimator is None else candidate.estimator,
    )


def _effort(n_rows: int) -> float:
    """Give the effort of AIS for this many held-out rows."""
    if n_rows >= _FULL_EFFORT_ROWS:
        return max(_FULL_EFFORT_ROWS / n_rows, _MIN_EFFORT)
    # Few rows have a large sampling error, which goes as 1 / √rows. AIS's tolerance goes as 1 / ⁴√effort.
    return max((n_rows / _FULL_EFFORT_ROWS) ** 2, _MIN_EFFORT_IF_FEW)


def code_distortion(codebook: Array, rows: Array, kinds: ColumnKinds, channel: Distortion) -> float:
    """Give the mean distortion when each row is sent as the index of its nearest codeword."""
    words = codebook.reshape(len(codebook), -1).astype(np.float64)
    nearest = []
    for block in blocks(len(rows), _COSTS_A_BLOCK // len(words)):
        nearest.append(channel.costs_of_words(rows[block], kinds, words).argmin(axis=1))
    decoded = words[np.concatenate(nearest)]
    return float(channel.distortion(rows, kinds, Moments(decoded)).mean())


def _standard_error(values: Array, shared_error: float = 0.0) -> float:
    """Give that of the rows' mean, with an error that they all share."""
    return float(np.hypot(values.std(ddof=1) / np.sqrt(len(values)), shared_error))
