"""What held-out rows say of a denoiser: the error that remains, which columns it harms, and whether the noise fits."""

from dataclasses import dataclass, replace

import numpy as np

from debolt.core.channel import Losses
from debolt.core.kinds import Kind
from debolt.core.moments import Moments
from debolt.core.observations import Observations
from debolt.priors.safeguards import Safeguards, as_observed
from debolt.runtime.arrays import Array
from debolt.selection.remaining_error import RemainingError

_RESOLVED = 0.02  # A sampled probability that is nearer than this to 0 or 1 is mostly sampling error.


@dataclass(frozen=True)
class Assessment:
    """The findings.

    Attributes
    ----------
    error : RemainingError or None
    contradiction : str or None
        Why the noise can't be right, if it can't.
    safeguards : Safeguards or None
        The model's, with what these rows add.
    blanks : float or None
        The mean posterior variance of the missing values, or their probability of being wrong.
    """

    error: RemainingError | None
    contradiction: str | None
    safeguards: Safeguards | None = None
    blanks: float | None = None


def assess(
    data: Observations, posterior: Moments, unmeasured: Array | None, safeguards: Safeguards, is_exact: bool
) -> Assessment:
    """Assess rows in memory by a posterior that owes nothing to them. `is_exact` says that it wasn't sampled."""
    kinds = data.kinds
    values = data.values.astype(np.float64)
    is_missing = np.isnan(values)
    if unmeasured is not None:
        values[unmeasured] = np.nan
    posterior = safeguards.applied(posterior, data)

    losses = data.channel.losses(values, kinds, posterior)
    harmed = _harmed_columns(losses) | safeguards.harmed
    if harmed.any():
        losses = data.channel.losses(values, kinds, as_observed(posterior, data, harmed & ~is_missing))
    error = RemainingError.of_rows(losses, kinds)

    expected_errors = np.where(kinds.is_binary, 0.5 - np.abs(posterior.mean - 0.5), np.asarray(posterior.variance))
    is_squared_error = error is not None and error.kind is Kind.CONTINUOUS
    is_imputed = is_missing & (kinds.is_continuous == is_squared_error)
    imputation_error = float(expected_errors[is_imputed].mean()) if is_imputed.any() else None

    if not is_exact:
        resolved = posterior.mean.clip(_RESOLVED, 1 - _RESOLVED)
        posterior = replace(posterior, mean=np.where(kinds.is_binary, resolved, posterior.mean))
    contradiction = data.channel.contradiction(values, kinds, posterior)
    return Assessment(error, contradiction, replace(safeguards, harmed=harmed), imputation_error)


def _harmed_columns(losses: Losses) -> Array:
    """Find columns that are plainly made worse and, if the table as a whole still is, all that aren't plainly helped.

    Picking columns that only seem to be helped would pick their sampling error, and flatter the estimate of the error.
    """
    harm = np.nan_to_num(losses.after - losses.before)
    z_scores = _z_scores(harm)
    is_plainly_harmed = (z_scores > 3) & (len(harm) > 5)
    rest_is_harmed = _z_scores(harm[:, ~is_plainly_harmed].sum(axis=1)) > 1.5
    is_plainly_helped = z_scores <= -2.5
    return is_plainly_harmed | (rest_is_harmed & ~is_plainly_helped & harm.any(axis=0))


def _z_scores(values: Array) -> Array:
    """Give each column's sum in standard errors."""
    values = values / (np.abs(values).max(axis=0) + 1e-300)
    return values.sum(axis=0) / (np.linalg.norm(values - values.mean(axis=0), axis=0) + 1e-9)
