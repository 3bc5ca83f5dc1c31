"""The mixture prior as a scikit-learn estimator."""

from dataclasses import replace
from typing import Self, cast

import numpy as np
from sklearn.base import clone

from debolt.channels import observe
from debolt.core.kinds import Kind
from debolt.core.observations import Observations
from debolt.core.prior import Prior
from debolt.core.schema import Schema
from debolt.io.options import Noise, Visible
from debolt.priors.codes import search
from debolt.priors.codes.recoded import inner_and_code, recoded, scales_of
from debolt.priors.learning.checkpoints import Checkpoint
from debolt.priors.learning.folds import Folds
from debolt.priors.mixture import growth, sizes
from debolt.priors.mixture.base import FiniteMixture
from debolt.priors.patches import LearnsPatches
from debolt.runtime.arguments import is_auto, is_diagonal, positive_integer
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import RandomState, Stream

_LAST_PATCH_EPOCHS = 4  # They are run twice, so more would measure the prior's sensitivity better and take longer.
_LINKING_COMPONENTS = 4  # Only the components link a discrete column to the others.
_ROWS_A_LINKING_COMPONENT = 50  # With fewer, the links would be mostly sampling error.
_MIN_FOLDS = 5  # Fewer folds mean fewer than five distinct rows, which can't support a second component.


class Mixture(LearnsPatches):
    """A finite mixture for the clean rows behind noisy ones, learnt by expectation-maximisation (EM).

    Within a component, continuous columns are jointly Gaussian and the others are independent. So it is a Gaussian
    mixture, a latent class model, or both at once. Under Gaussian noise, the fit is extreme deconvolution (Bovy, Hogg
    and Roweis, 2011).

    Parameters
    ----------
    n_components : int or "auto"
        "auto" grows the mixture until held-out noisy rows stop gaining. A number is an upper limit: a component that
        would rest on fewer than five rows is dropped.
    noise : optional
        As for `BoltzmannMachine`.
    covariance : "full" or "diagonal"
        Of the continuous columns, in each component.
    visible, random_state, n_jobs, verbose
        As for `BoltzmannMachine`.

    Attributes
    ----------
    weights_ : array of shape (components,)
    means_ : array of shape (components, columns)
        Of the continuous columns, in the data's units. If there are none, each binary column's P(1).
    covariances_ : array of shape (components, columns, columns)
        Of the continuous columns, in the data's units.
    history_ : list of (int, float)
        Each number of components that was tried, with its mean held-out log-likelihood.

    Examples
    --------
    >>> from debolt import Gaussian, Mixture
    >>> noisy = Gaussian(0.5).corrupt([[-3.0, -3.0], [3.0, 3.0]] * 200, random_state=0)
    >>> model = Mixture(2, Gaussian(0.5), random_state=0).fit(noisy)
    >>> model.weights_.round(1)
    array([0.5, 0.5])
    >>> model.denoise([[2.2, 3.9]]).round()
    array([[3., 3.]])
    """

    name = "mixture"
    continuous_adjective = "Gaussian"
    prior_type = FiniteMixture

    def __init__(
        self,
        n_components: int | str = "auto",
        noise: Noise = None,
        *,
        visible: Visible = "auto",
        covariance: str = "full",
        random_state: RandomState = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(noise, visible=visible, random_state=random_state, n_jobs=n_jobs, verbose=verbose)
        self.n_components = n_components
        self.covariance = covariance

    @property
    def weights_(self) -> Array:
        """The components' mixing weights."""
        return self._mixture.weights

    @property
    def means_(self) -> Array:
        """The components' means of the continuous columns or, if there are none, of all the columns."""
        mixture, code = inner_and_code(self.prior_)
        if Kind.CONTINUOUS in mixture.families:
            return self._continuous_moments()[0]
        # A component's mean is its posterior mean for a row with nothing in it, whatever code it is under.
        empty_row = observe(np.full((1, self.n_features_in_), np.nan), None, self.schema_.kinds).tilt()
        means = []
        for component in range(len(mixture.weights)):
            means.append(recoded(mixture.only(component), code).posterior(empty_row, self.stream).mean)
        return np.vstack(means)

    @property
    def covariances_(self) -> Array:
        """The components' covariances of the continuous columns."""
        if Kind.CONTINUOUS not in self._mixture.families:
            raise AttributeError("only continuous columns have covariances")
        return self._continuous_moments()[1]

    def _continuous_moments(self) -> tuple[Array, Array]:
        gaussians = self._mixture.gaussians
        means = gaussians.centre + gaussians.units * gaussians.means
        covariances = gaussians.covariances * np.outer(gaussians.units, gaussians.units)
        scales = scales_of(self.prior_)
        if scales is None:
            return means, covariances
        return scales.joint_moments(means, covariances)

    @property
    def _mixture(self) -> FiniteMixture:
        mixture, _ = inner_and_code(self.prior_)
        return mixture

    @property
    def prior_name(self) -> str:
        """It is "mixture" or, with one component, "gaussian" or "independent"."""
        if len(self.weights_) > 1:
            return self.name
        if self.covariance == "full" and np.sum(self.schema_.kinds.is_continuous) > 1:
            return "gaussian"
        return "independent"

    @property
    def parameters_per_column(self) -> float:
        """About how many parameters one cell can move: in each component, ten and a row of the covariance.

        An independent continuous column counts none. A value moves only its own mean and variance, as it should.
        """
        n_continuous = np.sum(self.schema_.kinds.is_continuous)
        if self.prior_name == "independent" and n_continuous == len(self.schema_):
            return 0
        return len(self.weights_) * (10 + n_continuous)

    def for_folds(self, n_rows: int) -> Self:
        """Give an unfitted copy that keeps the number of components, if the rows allow."""
        return clone(self).set_params(n_components=min(len(self.weights_), n_rows // 2))

    def learn(self, data: Observations, stream: Stream) -> FiniteMixture:
        """Fit a mixture of the size that was asked for, or that cross-validation chooses."""
        data = data.repeated()
        diagonal = is_diagonal(self.covariance)
        self.history_: list[tuple[int, float]] = []
        if not is_auto(self.n_components):
            return growth.of_size(data, positive_integer(self.n_components, "n_components"), diagonal, stream)
        folds = Folds.of(data, stream["folds"])
        if folds.count < _MIN_FOLDS:
            return growth.of_size(data, 1, diagonal, stream)
        trials = sizes.search(folds, sizes.first_trial(folds, diagonal, stream), stream)
        self.history_ = [(trial.size, float(trial.scores.mean())) for trial in trials]
        best = sizes.best(trials)
        return growth.finished(best.priors[0], data, best.size, stream)

    def learn_all(self, data: Observations, schema: Schema, stream: Stream, checkpoint: Checkpoint | None) -> Prior:
        """Do as `learn` does, with any binary columns that exclude one another as one categorical column."""
        code = None
        if self.visible != "binary":
            code = search.exclusive_bits(data, stream["code"])
        return recoded(self.learn(data.recoded(code), stream), code)

    def start_on_patches(self, data: Observations, n_available: int, stream: Stream) -> FiniteMixture:
        """Size it by rule. Overlapping patches share their noise, so held-out ones would always ask for more."""
        if not is_auto(self.n_components):
            n_components = positive_integer(self.n_components, "n_components")
        elif data.kinds.is_discrete.any():
            n_components = int(np.clip(n_available / 60, 1, 256))
        else:
            n_components = int(np.clip(np.sqrt(n_available) / 8, 1, 160))
        return growth.grown(data, n_components, stream)

    def finish_on_patches(self, prior: Prior, data: Observations) -> FiniteMixture:
        """Take a fixed number of epochs."""
        return growth.after(cast(FiniteMixture, prior), data, _LAST_PATCH_EPOCHS)

    def learn_more(self, prior: Prior, data: Observations, stream: Stream) -> FiniteMixture:
        """Go on from a fitted mixture, and let it keep links between columns that the rows don't prove.

        A link that was dropped would be missing from every draw, and would bias what is inferred from them.
        """
        assert isinstance(prior, FiniteMixture)
        if Kind.CONTINUOUS in prior.families:
            prior = prior.with_family(replace(prior.gaussians, diagonal=False, unshrunk=True))
        n_components = len(prior.weights)
        if data.kinds.is_discrete.any() and len(data.kinds) > 1:
            n_linking = min(_LINKING_COMPONENTS, data.total // _ROWS_A_LINKING_COMPONENT)
            n_components = max(n_components, n_linking)
        return growth.converged(prior, data, n_components, stream, rough=False)
