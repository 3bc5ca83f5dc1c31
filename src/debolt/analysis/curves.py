"""Rate-distortion curves, measured on held-out rows."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.optimize import brentq

from debolt import parallel, progress
from debolt.arrays import Array, blocks
from debolt.channels import DISTORTIONS, Distortion, as_channel
from debolt.channels.base import checked_beta
from debolt.coding import observed, training_rows
from debolt.columns import Kind
from debolt.errors import InputError
from debolt.estimators import ESTIMATORS
from debolt.randomness import seed_from
from debolt.rows import read_like
from debolt.tilt import Moments

_FEWEST_ROWS = 20
_MOST_CODE_BITS = 14
_DEFAULT_SHARES = (0.8, 0.6, 0.42, 0.28, 0.18, 0.1, 0.05)


@dataclass(frozen=True)
class Point:
    """Distortion is summed over a row, and rate is in bits a row. It lies on or above the true curve.

    free_energy: F = R + βD in nats. The errors are standard errors, over the rows and from annealing.
    converged: false if annealing left F in doubt, in which case only `rate_error` should be believed.
    code_bits, code_distortion: what a random codebook of 2^code_bits rows from the learnt P(y) achieves.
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
    model: Any = field(repr=False, compare=False)


@dataclass(frozen=True)
class Curve:
    """reference: (distortions, rates) for independent columns (bits), or for a Gaussian of the same covariance."""

    points: list[Point]
    reference: tuple[Array, Array]
    reference_name: str
    held_out_rows: int


def rate_distortion(
    X: Any,
    distortion: str | Distortion = "hamming",
    betas: Sequence[float] | None = None,
    *,
    test: Any = None,
    prior: str = "auto",
    random_state: Any = None,
    verbose: bool = False,
    **options: Any,
) -> Curve:
    """An upper bound on the rate-distortion curve of the source of these rows, one point for each β.

    distortion : "hamming", "squared", or `Hamming(up=…, down=…)`.
    betas : slopes in nats a unit of distortion. By default they are spread along the curve.
    test : the rows to measure on. By default a quarter of X is held out.
    prior : "boltzmann", "mixture" or "table". "auto" is a Boltzmann machine, which for real data of a
        few columns competes with a mixture, since any P(y) gives a bound.
    options : for the prior's estimator.
    """
    kind = as_channel(distortion, DISTORTIONS)
    if not isinstance(kind, Distortion):
        raise InputError(f"the distortion must be 'hamming', 'squared' or Hamming(up=…, down=…), not {distortion!r}")
    if prior != "auto" and prior not in ESTIMATORS:
        raise InputError(f"the prior must be one of {', '.join(ESTIMATORS)}, not {prior!r}")
    slopes = None if betas is None else [checked_beta(beta) for beta in np.atleast_1d(betas)]
    seed = seed_from(random_state)
    kind, states, given = _coded(kind, X, test, options.pop("visible", "auto"))
    bits, (training, held_out) = Kind.BITS in kind.kinds, _split(given, seed)
    if states.max() > 2:
        options["visible"] = {at: list(range(size)) for at, size in enumerate(states)}
    reference = kind.reference(training, states)
    slopes = slopes or [_slope_for(reference, share) for share in _DEFAULT_SHARES]
    few_real_columns = not bits and training.shape[1] <= 16 and set(options) <= {"n_jobs"}
    priors = [prior] if prior != "auto" else ["boltzmann"] + ["mixture"] * few_real_columns
    templates = [ESTIMATORS[name](random_state=seed, **options) for name in priors]
    with progress.shown(verbose), progress.bar("Curve", len(slopes)) as report:
        points = {max(slopes): _point(templates, kind.at(max(slopes)), training, held_out)}
        # The others all start from the sharpest point, so that they can be worked anywhere, in any order.
        if bits and priors == ["boltzmann"]:
            templates = [copy.copy(points[max(slopes)].model).set_params(warm_start=True)]
        jobs = [(templates, kind.at(beta), training, held_out) for beta in sorted(set(slopes))[:-1]]
        for point in parallel.spread(_point, jobs):
            points[point.beta] = point
            report(len(points))
    along = np.geomspace(_slope_for(reference, 0.999), 2 * max(*slopes, _slope_for(reference, 0.1)), 300)
    distortions, rates = np.array([reference(beta) for beta in along]).T
    return Curve([points[beta] for beta in slopes], (distortions, rates), kind.reference_name, len(held_out))


def _coded(kind: Distortion, X: Any, test: Any, visible: Any) -> tuple[Distortion, Array, list[Array]]:
    """The distortion for the columns, their states, and each set of rows with its categories numbered."""
    rows, columns = training_rows(X, kind, visible)
    sets, kind = (
        [rows] if test is None else [rows, read_like(test, columns, "the other set of rows")],
        rows.aligned(kind),
    )
    coded = [observed(own, columns, kind)[0] for own in sets]
    if coded[-1].unseen is not None:
        raise InputError("the test rows have a category that the others lack. Leave them in, to be held out at random.")
    return kind, columns.states, [own.values for own in coded]


def _split(given: list[Array], seed: int) -> tuple[Array, Array]:
    for rows in given:
        if np.isnan(rows).any():
            raise InputError("a rate-distortion curve needs rows with no blanks")
    rows = given[0]
    if (fewest := len(rows) if len(given[-1]) > 1 else 1) < _FEWEST_ROWS:
        raise InputError(
            f"a curve needs at least {_FEWEST_ROWS} rows, so that some can be held out, and there are {fewest}"
        )
    if len(given) > 1:
        return rows, given[1]
    order = np.random.default_rng(seed % 2**64).permutation(len(rows))
    held = min(len(rows) // 4, max(2000, 4_000_000 // rows.shape[1]))
    return rows[np.sort(order[held:])], rows[np.sort(order[:held])]


def _point(templates: list[Any], channel: Distortion, training: Array, held_out: Array) -> Point:
    models = [copy.copy(template).set_params(noise=channel).fit(training) for template in templates]
    # Chosen on training rows, so that the held-out rows stay an honest test.
    model = (
        models[0] if len(models) == 1 else max(models, key=lambda m: m.likelihood(training[:20_000], effort=0.1).mean)
    )
    result = model.likelihood(held_out, effort=_effort(held_out))
    batches, states = model.posterior_batches(held_out, spread=True), model.columns_.states
    distortions = np.concatenate([channel.distortion(held_out[part], states, own) for part, own in batches])
    rates = (-result.rows - channel.beta * distortions) / np.log(2)

    def error(values: Array, shared: float = 0.0) -> float:
        return float(np.hypot(values.std(ddof=1) / np.sqrt(len(values)), shared))

    rate = max(float(rates.mean()), 0.0)
    bits = int(np.ceil(rate)) + 1 if rate <= _MOST_CODE_BITS - 1 else None
    return Point(
        beta=channel.beta,
        distortion=float(distortions.mean()),
        rate=rate,
        distortion_error=error(distortions),
        rate_error=error(rates, result.standard_error / np.log(2)),
        free_energy=-result.mean,
        free_energy_error=error(result.rows, result.standard_error),
        converged=result.converged,
        prior=model.prior_.name,
        code_bits=bits,
        code_distortion=None if bits is None else code_distortion(model.sample(2**bits), held_out, states, channel),
        model=model,
    )


def _effort(rows: Array) -> float:
    """Many rows average their own annealing errors away, so each can do with less."""
    return float(np.clip(2000 / len(rows), 0.2, 1))


def code_distortion(codebook: Array, rows: Array, states: Array, channel: Distortion) -> float:
    """The mean distortion when each row is sent as the index of its nearest codeword."""
    words = codebook.reshape(len(codebook), -1).astype(np.float64)
    nearest = [
        channel.costs_of_words(rows[part], states, words).argmin(axis=1)
        for part in blocks(len(rows), 2**22 // len(words))
    ]
    return float(channel.distortion(rows, states, Moments(words[np.concatenate(nearest)])).mean())


def _slope_for(reference: Any, share: float) -> float:
    """The β at which the reference's distortion is this share of its largest."""
    most = reference(1e-30)[0]
    if most <= 0:
        return 1 / share
    return float(f"{np.exp(brentq(lambda log_beta: reference(np.exp(log_beta))[0] - share * most, -69, 69)):.3g}")
