"""Rate-distortion curves, measured on held-out rows."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy.optimize import brentq

from debolt.channels import Distortion, observe
from debolt.channels.parameters import checked_beta
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.observations import Observations
from debolt.core.queries import likelihood, posteriors
from debolt.core.tilt import Moments
from debolt.io.noise.syntax import as_distortion
from debolt.io.options import ReadOptions
from debolt.io.rows import Rows, read_rows
from debolt.priors.mixture.low_rank_learner import MOST_COLUMNS, LowRankLearner
from debolt.priors.registry import estimators
from debolt.priors.table.learning import MOST_LISTED_BITS
from debolt.runtime import parallel, progress
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import RandomState, Stream, seed_from

_FEWEST_ROWS = 20
_MOST_CODE_BITS = 14
_MOST_JUDGES = 1500
_WIDE, _LARGE_LEAD = 64, 0.02  # columns, and a share of F
_SHARED = {"n_jobs", "visible"}  # the options that every prior has
_DEFAULT_SHARES = (0.8, 0.6, 0.42, 0.28, 0.18, 0.1, 0.05)


@dataclass(frozen=True)
class Point:
    """Distortion is summed over a row, and rate is in bits a row. It lies on or above the true curve.

    free_energy: F = R + βD in nats. The errors are standard errors, over the rows and from annealing.
    converged: false if annealing left F in doubt, in which case only `rate_error` should be believed.
    code_bits, code_distortion: what a random codebook of 2^code_bits rows from the learnt P(y) achieves.
    model: the fitted estimator or, for a Gaussian or a low-rank mixture, the prior alone.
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
    prior : "boltzmann", "mixture" or "table". "auto" takes the best at each β, of those and of a Gaussian and a
        mixture of many low-rank ones. It is chosen on some of the training rows, which are kept aside.
    options : for the prior's estimator.
    """
    reading = ReadOptions.plain(as_distortion(distortion), options.pop("visible", "auto"))
    rows = read_rows(X, reading)
    test_rows = None if test is None else read_rows(test, reading, rows.schema, "the other set of rows")
    return curve_of_rows(rows, test_rows, betas, prior, random_state, verbose, options)


def curve_of_rows(
    rows: Rows,
    test: Rows | None,
    betas: Sequence[float] | None,
    prior: str,
    random_state: RandomState,
    verbose: bool,
    options: dict[str, Any],
) -> Curve:
    """Do the same for rows that have been read with their distortion."""
    kind, kinds = rows.noise.channel, rows.schema.kinds
    if not isinstance(kind, Distortion):
        raise InputError("one distortion must suit all the columns of a curve")
    if prior != "auto" and prior not in estimators():
        raise InputError(f"the prior must be one of {', '.join(estimators())}, not {prior!r}")
    if test is not None and test.unseen is not None:
        raise InputError("the test rows have a category that the others lack. Leave them in, to be held out at random.")
    slopes = None if betas is None else [checked_beta(beta) for beta in np.atleast_1d(betas)]
    seed = seed_from(random_state)
    given = [part.each_row() for part in (rows, test) if part is not None]
    bits, (training, held_out) = Kind.BINARY in kind.kinds, _split(given, seed)
    if kinds.max_categories > 2:
        options["visible"] = {at: list(range(size)) for at, size in enumerate(kinds.n_categories)}
    reference = kind.reference(training, kinds)
    slopes = slopes or [slope_for(reference, share) for share in _DEFAULT_SHARES]
    templates = {
        name: estimators()[name](random_state=seed, **own) for name, own in _rivals(prior, kinds, options).items()
    }
    with progress.shown(verbose), parallel.threads(options.get("n_jobs")), progress.bar("Curve", len(slopes)) as report:
        contest = _Contest.of(templates, training, kinds, prior == "auto" and set(options) <= _SHARED, Stream(seed))
        points = {max(slopes): (first := contest.point(kind.with_beta(max(slopes)), held_out))[0]}
        # The others all start from the sharpest point, so that they can be worked anywhere, in any order.
        if first[1] is None and contest.low_rank:
            templates.clear()
        elif bits and first[1] is not None:
            templates["boltzmann"] = copy.copy(first[1]).set_params(warm_start=True)
        for point, _ in parallel.spread(
            contest.point, [(kind.with_beta(beta), held_out) for beta in sorted(set(slopes))[:-1]]
        ):
            points[point.beta] = point
            report(len(points))
    along = np.geomspace(slope_for(reference, 0.999), 2 * max(*slopes, slope_for(reference, 0.1)), 300)
    distortions, rates = np.array([reference(beta) for beta in along]).T
    return Curve([points[beta] for beta in slopes], (distortions, rates), kind.reference_name, len(held_out))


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


def _rivals(prior: str, kinds: ColumnKinds, options: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The estimators to try, each with its options. A mixture of many columns would be far the slowest."""
    if prior != "auto" or not set(options) <= _SHARED:
        return {"boltzmann" if prior == "auto" else prior: options}
    rivals = {"boltzmann": options} | (
        {"mixture": options} if len(kinds) <= (64 if kinds.is_discrete.any() else 16) else {}
    )
    return rivals | ({"table": options} if kinds.is_binary.all() and len(kinds) <= MOST_LISTED_BITS else {})


@dataclass(frozen=True)
class _Contest:
    """Every prior gives an upper bound, so the best may be taken. `judges` are rows that only choose it."""

    templates: dict[str, Any]
    training: Array
    judges: Array
    kinds: ColumnKinds
    low_rank: LowRankLearner | None
    stream: Stream

    @classmethod
    def of(cls, templates: dict[str, Any], rows: Array, kinds: ColumnKinds, is_open: bool, stream: Stream) -> Self:
        order = stream["judges"].generator().permutation(len(rows))
        judges, training = (
            rows[np.sort(own)] for own in np.split(order, [min(len(rows) // 8, _MOST_JUDGES) * is_open])
        )
        suited = is_open and not kinds.is_discrete.any() and len(kinds) <= MOST_COLUMNS
        return cls(
            templates,
            training,
            judges,
            kinds,
            LowRankLearner(training, stream["low rank"]) if suited else None,
            stream,
        )

    def point(self, channel: Distortion, held_out: Array) -> tuple[Point, Any]:
        """With the machine, if one was fitted."""
        judges, scores, models = observe(self.judges, channel, self.kinds), [], []

        def enter(prior: Any, model: Any) -> None:
            models.append((prior, model))
            scores.append(likelihood(prior, judges, self.stream["judge"], 0.02).mean if len(judges) else 0.0)

        for fit in (self.low_rank.gaussian, self.low_rank.mixture) if self.low_rank else ():
            enter(prior := fit(0.5 / channel.beta), prior)
        # Hidden units move only a Gaussian's mean, so on wide rows they can't make up a mixture's large lead.
        if not (self.low_rank and len(self.kinds) > _WIDE and scores[1] - scores[0] > _LARGE_LEAD * abs(scores[0])):
            for template in self.templates.values():
                enter((model := copy.copy(template).set_params(noise=channel).fit(self.training)).running_prior, model)
        point = _measured(*models[np.argmax(scores)], observe(held_out, channel, self.kinds), self.stream)
        return point, next((model for _, model in models if "warm_start" in getattr(model, "get_params", dict)()), None)


def _measured(prior: Any, model: Any, data: Observations, stream: Stream) -> Point:
    channel: Any = data.channel
    held_out, kinds, result = data.values, data.kinds, likelihood(prior, data, stream["score"], _effort(data.values))
    parts = posteriors(prior, data, stream["code"], with_variance=True)
    distortions = np.concatenate([channel.distortion(held_out[part], kinds, own) for part, own in parts])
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
        prior=model.name if prior is not model else "gaussian" if len(prior.weights) == 1 else "low-rank mixture",
        code_bits=bits,
        code_distortion=None
        if bits is None
        else code_distortion(prior.sample(2**bits, stream["words"]), held_out, kinds, channel),
        model=model,
    )


def _effort(rows: Array) -> float:
    """Many rows average their own annealing errors away, so each can do with less."""
    return float(np.clip(2000 / len(rows), 0.2, 1))


def code_distortion(codebook: Array, rows: Array, kinds: ColumnKinds, channel: Distortion) -> float:
    """The mean distortion when each row is sent as the index of its nearest codeword."""
    words = codebook.reshape(len(codebook), -1).astype(np.float64)
    nearest = [
        channel.costs_of_words(rows[part], kinds, words).argmin(axis=1)
        for part in blocks(len(rows), 2**22 // len(words))
    ]
    return float(channel.distortion(rows, kinds, Moments(words[np.concatenate(nearest)])).mean())


def slope_for(reference: Any, share: float) -> float:
    """The β at which the reference's distortion is this share of its largest."""
    most = reference(1e-30)[0]
    if most <= 0:
        return 1 / share
    return float(f"{np.exp(brentq(lambda log_beta: reference(np.exp(log_beta))[0] - share * most, -69, 69)):.3g}")
