"""Rate-distortion curves, measured on held-out rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from debolt.channels import Distortion
from debolt.channels.parameters import checked_beta
from debolt.io.noise.syntax import as_distortion
from debolt.io.options import Data, ReadOptions
from debolt.io.rows import Rows, read_rows
from debolt.priors.registry import estimators
from debolt.runtime import parallel, progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import RandomState, seed_from
from debolt.tasks.curve_points import Point
from debolt.tasks.curve_priors import PriorSearch, split_rows

Reference = Callable[[float], tuple[float, float]]  # From β to the distortion and the rate of a simple source.

_MIN_ROWS = 20  # A quarter is held out, and an eighth of the rest must still be two rows or more.
# A quarter is held out, but only as many as the larger of these limits: more would cost time, and add little precision.
_MAX_HELD_OUT_ROWS = 2000
_MAX_HELD_OUT_CELLS = 4_000_000
# The default points, as shares of the reference's largest distortion. They are closer together where it is steep.
_DEFAULT_SHARES = (0.8, 0.6, 0.42, 0.28, 0.18, 0.1, 0.05)
_REFERENCE_POINTS = 300  # Enough to draw as a smooth line.
_MAX_LOG_BETA = 69  # Slopes are sought from 1e-30 to 1e30, which allows for any units.


@dataclass(frozen=True)
class Curve:
    """An upper bound on a rate-distortion curve.

    Attributes
    ----------
    points : list of Point
        One for each β, in the order given.
    reference : (array, array)
        The distortions and rates of a simple source like the data, to compare with.
    reference_name : str
        What that source is: independent columns, or a Gaussian of the same covariance.
    held_out_rows : int
        How many rows the points were measured on.
    """

    points: list[Point]
    reference: tuple[Array, Array]
    reference_name: str
    held_out_rows: int


def rate_distortion(
    X: Data,
    distortion: str | Distortion = "hamming",
    betas: Sequence[float] | None = None,
    *,
    test: Data = None,
    prior: str = "auto",
    random_state: RandomState = None,
    verbose: bool = False,
    **options: Data,
) -> Curve:
    """Estimate an upper bound on the rate-distortion curve of the source of these rows.

    At each slope β a prior is trained by the Blahut-Arimoto algorithm, as in Li and Chen (2020), and then used to code
    rows that it hasn't seen.

    Parameters
    ----------
    X : array of shape (rows, ...) or data frame
        It has no missing values.
    distortion : "hamming", "squared", or `Hamming(up=…, down=…)`
    betas : sequence of float, optional
        Slopes, in nats a unit of distortion. By default they are spread along the curve.
    test : array or data frame, optional
        The rows to measure on. By default a quarter of `X` is held out.
    prior : str
        "boltzmann", "mixture", "table", or the name of any other estimator whose prior has a likelihood. "auto" takes
        the best at each β, of those three, a Gaussian and a mixture of many low-rank Gaussians. It is chosen on some
        of the training rows, which are kept aside. "neural" is tried beside those, and used where it does better.
    random_state : int, generator or None
    verbose : bool
        Show progress bars.
    **options
        For the prior's estimator.

    Returns
    -------
    Curve
        Each of its `points` has a `beta`, a `distortion` summed over a row, and a `rate` in bits a row.

    Examples
    --------
    Four copies of one fair coin take about one bit to send exactly.

    >>> rows = [[0, 0, 0, 0], [1, 1, 1, 1]] * 200
    >>> (point,) = rate_distortion(rows, betas=[3], prior="table", random_state=0).points
    >>> round(point.distortion, 1), round(point.rate, 1)
    (0.0, 1.0)
    """
    reading = ReadOptions.plain(as_distortion(distortion), options.pop("visible", "auto"))
    rows = read_rows(X, reading)
    test_rows = None
    if test is not None:
        test_rows = read_rows(test, reading, rows.schema, "the other set of rows")
    return curve_of_rows(rows, test_rows, betas, prior, random_state, verbose, options)


def curve_of_rows(
    rows: Rows,
    test: Rows | None,
    betas: Sequence[float] | None,
    prior: str,
    random_state: RandomState,
    verbose: bool,
    options: Mapping[str, Data],
) -> Curve:
    """Do as `rate_distortion` does, for rows that have been read with their distortion."""
    distortion = rows.noise.channel
    if not isinstance(distortion, Distortion):
        raise InputError("one distortion must suit all the columns of a curve")
    if prior != "auto" and prior not in estimators():
        raise InputError(f"the prior must be one of {', '.join(estimators())}, not {prior!r}")
    slopes = []
    if betas is not None:
        slopes = [checked_beta(beta) for beta in np.atleast_1d(betas)]
    seed = seed_from(random_state)
    training, held_out = _training_and_held_out(rows, test, seed)
    reference = distortion.reference(training, rows.schema.kinds)
    if not slopes:
        slopes = [slope_for(reference, share) for share in _DEFAULT_SHARES]

    *other_slopes, largest_slope = sorted(set(slopes))
    with progress.shown(verbose), parallel.threads(options.get("n_jobs")), progress.bar("Curve", len(slopes)) as report:
        search = PriorSearch.of(training, rows.schema, prior, options, seed)
        first, search = search.first_point(distortion.with_beta(largest_slope), held_out)
        points = {largest_slope: first}
        # The others depend on that one alone, so they can be worked anywhere, in any order.
        jobs = [(distortion.with_beta(beta), held_out) for beta in other_slopes]
        for point in parallel.spread(search.point, jobs):
            points[point.beta] = point
            report(len(points))
    reference_curve = _trace(reference, largest_slope)
    return Curve([points[beta] for beta in slopes], reference_curve, distortion.reference_name, len(held_out))


def slope_for(reference: Reference, share: float) -> float:
    """Find the β, to three digits, at which the reference's distortion is this share of its largest."""
    largest_distortion, _ = reference(1e-30)
    if largest_distortion <= 0:
        return 1 / share  # The rows are all alike, so any slopes will do.

    def excess(log_beta: float) -> float:
        distortion, _ = reference(np.exp(log_beta))
        return distortion - share * largest_distortion

    beta = np.exp(brentq(excess, -_MAX_LOG_BETA, _MAX_LOG_BETA))
    return float(f"{beta:.3g}")


def _trace(reference: Reference, largest_slope: float) -> tuple[Array, Array]:
    """Give the reference's distortions and rates, from a rate of almost zero to past the last point."""
    first_beta = slope_for(reference, 0.999)
    last_beta = 2 * max(largest_slope, slope_for(reference, 0.1))
    betas = np.geomspace(first_beta, last_beta, _REFERENCE_POINTS)
    distortions, rates = np.array([reference(beta) for beta in betas]).T
    return distortions, rates


def _training_and_held_out(rows: Rows, test: Rows | None, seed: int) -> tuple[Array, Array]:
    """Give the rows to fit, and those to measure on: the user's test rows, or else some chosen at random."""
    if test is not None and test.unseen is not None:
        raise InputError("the test rows have a category that the others lack. Leave them in, to be held out at random.")
    values = _complete_values(rows)
    if len(values) < _MIN_ROWS:
        raise InputError(
            f"a curve needs at least {_MIN_ROWS} rows, so that some can be held out, and there are {len(values)}"
        )
    if test is None:
        max_held_out = max(_MAX_HELD_OUT_ROWS, _MAX_HELD_OUT_CELLS // values.shape[1])
        return split_rows(values, min(len(values) // 4, max_held_out), np.random.default_rng(seed % 2**64))
    held_out = _complete_values(test)
    if len(held_out) < 2:
        raise InputError("a curve needs at least 2 test rows, to give standard errors")
    return values, held_out


def _complete_values(rows: Rows) -> Array:
    values = rows.each_row()
    if np.isnan(values).any():
        raise InputError("a rate-distortion curve needs rows with no missing values")
    return values
