"""`Denoiser`: scikit-learn's interface to the three paths. The command line's `fit` and `denoise` call nothing else."""

from dataclasses import replace
from pathlib import Path
from typing import Self

import joblib
import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from debolt.core.queries import Likelihood
from debolt.core.schema import Schema, is_numbering
from debolt.images.denoiser import PatchDenoiser
from debolt.io.draws import stacked_draws
from debolt.io.options import MODEL_NOISE, ColumnNames, Data, Kinds, Noise, ReadOptions, noise_or_errors
from debolt.priors.estimator import PriorEstimator
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import RandomState, Stream, seed_from
from debolt.runtime.working import working
from debolt.selection.choice import Choice
from debolt.selection.fitting import Settings, estimator_for
from debolt.tasks.denoising.images import PatchJob
from debolt.tasks.denoising.job import Diagnostics, Fit, Job, Result
from debolt.tasks.denoising.reading import Patches, Target, note_noise, read_job
from debolt.tasks.denoising.tables import RowsJob


class Denoiser(OneToOneFeatureMixin, TransformerMixin, BaseEstimator, auto_wrap_output_keys=("transform",)):  # type: ignore[call-arg]
    """Denoise a table, an array, images or counts, and impute their missing values, with no clean data to learn from.

    `X` is a data frame, an astropy table, an array, a list of images, a dictionary of bit strings and their counts, or
    the name of a file. A data frame's free text and identifiers pass through.

    Parameters
    ----------
    noise : a noise, a dictionary of noises by column, or None for missing values alone
        A noise may be in the command line's syntax, such as "gaussian:{}_err" or "label=flip:0.2", or a list of those.
        The rates of "flip:auto" and "confusion:auto" are learnt from the other columns.
    prior : "auto", "independent", "gaussian", "factor", "mixture", "boltzmann", "table", or an estimator
        "auto" chooses by the likelihood of held-out rows.
    patch : int or None
        Learn on patches of this side. By default images are denoised by patches, and other data by rows.
    strength : float
        For images, it multiplies the noise's standard deviation. Above 1 they come out smoother.
    time, group : a column's name, or None
        The column that orders the rows, and the one that says whose row it is. Neighbouring rows then help to estimate
        a cell. Under `prior="auto"`, `denoise` and `fit_denoise` look for them if they aren't named.
    kind : a dictionary of "category", "ordered" or "real" by column, or the command line's syntax
        By default each column's is inferred from its values.
    columns, blank, decimal, qubits, header, transpose, bit_order
        As the command line's options, or lists.
    random_state, n_jobs, verbose
        As for `BoltzmannMachine`.

    Attributes
    ----------
    model_ : the fitted estimator
    prior_name_, choice_ : its kind, and the evidence for that
    remaining_error_ : ErrorRange or None
        For the data last given to `fit` or `denoise`, if it can be known.
    noise_fits_, contradiction_ : bool, and str or None
        Whether that data could have come through the noise, and if not, why.
    learnt_noise_ : list of LearntRate
        For each column whose noise was learnt, its `column`, its `rate`, and a 95% interval `low` to `high`.

    Examples
    --------
    >>> import pandas as pd
    >>> shop = pd.DataFrame({"size": ["small", "large"] * 30, "price": [2.5, 7.5] * 30})
    >>> shop.loc[0, "size"] = None
    >>> Denoiser(random_state=0).fit_transform(shop).head(2)
        size  price
    0  small    2.5
    1  large    7.5
    """

    def __init__(
        self,
        noise: Noise = None,
        prior: str | PriorEstimator = "auto",
        *,
        patch: int | None = None,
        strength: float = 1.0,
        time: str | int | None = None,
        group: str | int | None = None,
        kind: Kinds = None,
        columns: ColumnNames | None = None,
        blank: Data = None,
        decimal: str | None = None,
        qubits: list[int] | None = None,
        header: bool | None = None,
        transpose: bool = False,
        bit_order: str = "right",
        random_state: RandomState = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.noise = noise
        self.prior = prior
        self.patch = patch
        self.strength = strength
        self.time = time
        self.group = group
        self.kind = kind
        self.columns = columns
        self.blank = blank
        self.decimal = decimal
        self.qubits = qubits
        self.header = header
        self.transpose = transpose
        self.bit_order = bit_order
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @classmethod
    def around(cls, model: PriorEstimator | PatchDenoiser, **options: Data) -> Self:
        """Make a denoiser of an estimator that is already fitted.

        Parameters
        ----------
        model : estimator
            Such as one from `load`.
        **options
            For the constructor.

        Returns
        -------
        Denoiser

        Examples
        --------
        >>> from debolt import Mixture
        >>> Denoiser.around(Mixture(1).fit([[0], [1]] * 50)).prior_name_
        'independent'
        """
        return cls(**options).adopt(Fit.adopted(model))

    def fit(
        self,
        X: Data,
        y: None = None,
        errors: Data = None,
        sample_weight: Data = None,
        checkpoint: str | Path | None = None,
        resume: bool = False,
    ) -> Self:
        """Choose a prior, and learn it from noisy data.

        Parameters
        ----------
        X : data
        y, errors, sample_weight, checkpoint, resume
            As for any estimator's `fit`.

        Returns
        -------
        self

        Examples
        --------
        >>> Denoiser("flip:0.02").fit({"00": 490, "01": 20, "10": 20, "11": 470}).noise_fits_
        True
        """
        job = self.read_for_fitting(X, errors).weighted(sample_weight)
        settings = self._settings(checkpoint, resume)
        with working(self):
            return self.adopt(job.with_learnt_noise(Stream(settings.seed)).fit(settings))

    def fit_denoise(
        self,
        X: Data,
        y: None = None,
        errors: Data = None,
        sample_weight: Data = None,
        checkpoint: str | Path | None = None,
        resume: bool = False,
    ) -> Data:
        """Fit and denoise in one pass. Each row is denoised by a prior that never saw it.

        Parameters
        ----------
        X, y, errors, sample_weight, checkpoint, resume
            As for `fit`.

        Returns
        -------
        As for `denoise`.

        Examples
        --------
        >>> counts = {"00": 490, "01": 20, "10": 20, "11": 470}
        >>> round(Denoiser("flip:0.02", random_state=0).fit_denoise(counts)["00"], 1)
        0.5
        """
        job = self.read_for_fitting(X, errors).weighted(sample_weight)
        with working(self):
            return self.fit_result(job, checkpoint=checkpoint, resume=resume).estimates()

    def fit_transform(
        self,
        X: Data,
        y: None = None,
        errors: Data = None,
        sample_weight: Data = None,
        checkpoint: str | Path | None = None,
        resume: bool = False,
    ) -> Data:
        """Do as `fit_denoise` does, for a `Pipeline`. Like `transform`, it uses only a `time` or `group` that is named.

        Parameters
        ----------
        X, y, errors, sample_weight, checkpoint, resume
            As for `fit`.

        Returns
        -------
        As for `denoise`.

        Examples
        --------
        >>> Denoiser(random_state=0).fit_transform([[0, 0], [1, 1]] * 50 + [[1, np.nan]])[-1]
        array([1, 1], dtype=uint8)
        """
        job = self.read_for_fitting(X, errors).without_search()
        return self.fit_denoise(job, y, errors, sample_weight, checkpoint, resume)

    def denoise(self, X: Data, noise: Noise = MODEL_NOISE, errors: Data = None) -> Data:
        """Estimate the clean data, and check the result.

        Parameters
        ----------
        X : data
        noise, errors
            As for any estimator's `denoise`.

        Returns
        -------
        data in the form that `X` came in
            Counts give a probability for each string.

        Examples
        --------
        >>> denoiser = Denoiser(random_state=0).fit([[0, 0, 0], [1, 1, 1]] * 50)
        >>> denoiser.denoise([[1, np.nan, 1]])
        array([[1, 1, 1]], dtype=uint8)
        """
        with working(self):
            return self.result(self.read(X, noise, errors)).estimates()

    def transform(self, X: Data, errors: Data = None) -> Data:
        """Denoise each row by the stored model alone. Other rows are used only if `time` or `group` is named.

        Parameters
        ----------
        X, errors
            As for `denoise`.

        Returns
        -------
        data in the form that `X` came in
            A table's columns are in the order that they had in `fit`.

        Examples
        --------
        >>> denoiser = Denoiser(random_state=0).fit([[0, 0, 0], [1, 1, 1]] * 50)
        >>> denoiser.transform([[0, np.nan, 0]])
        array([[0, 0, 0]], dtype=uint8)
        """
        with working(self):
            return self.read(X, errors=errors).transform(self.fit_)

    def posterior(self, X: Data, noise: Noise = MODEL_NOISE, errors: Data = None) -> tuple[Data, Data]:
        """Give each clean cell's posterior mean and standard deviation.

        Parameters
        ----------
        X, noise, errors
            As for `denoise`.

        Returns
        -------
        mean, std : data in the form that `X` came in
            A binary cell's mean is P(1). A category has its likeliest value, and the probability of any other.

        Examples
        --------
        >>> denoiser = Denoiser(random_state=0).fit([[0, 1], [1, 1]] * 50)
        >>> denoiser.posterior([[np.nan, 1]])[1].round(1)
        array([[0.5, 0. ]])
        """
        with working(self):
            return self.result(self.read(X, noise, errors), with_std=True).means_and_stds()

    def draws(self, X: Data, n_draws: int = 20, noise: Noise = MODEL_NOISE, errors: Data = None) -> Data:
        """Draw clean tables for multiple imputation.

        A table's draws come from chained equations, which keep regression effects, unless a prior was named or suits
        the rows better. They differ by the uncertainty in the model too, as Rubin's rules need.

        Parameters
        ----------
        X, noise, errors
            As for `denoise`.
        n_draws : int

        Returns
        -------
        data frame or array
            Tables one under another with a column `draw`, or an array of shape (draws, rows, ...).

        Examples
        --------
        >>> denoiser = Denoiser(random_state=0).fit([[0, 1], [1, 1]] * 50)
        >>> denoiser.draws([[np.nan, 1]], 5).shape
        (5, 1, 2)
        """
        with working(self):
            return stacked_draws(list(self.read(X, noise, errors).draws(self.fit_, n_draws)))

    def likelihood(self, X: Data, noise: Noise = MODEL_NOISE, errors: Data = None, effort: float = 1.0) -> Likelihood:
        """Give the rows' log-likelihoods. A model of patches scores those that tile each image.

        Parameters
        ----------
        X, noise, errors, effort
            As for any estimator's `likelihood`.

        Returns
        -------
        Likelihood

        Examples
        --------
        >>> Denoiser(random_state=0).fit([[0], [1]] * 50).likelihood([[1]]).rows.round(2)
        array([-0.69])
        """
        check_is_fitted(self)
        if noise is MODEL_NOISE and self.fit_.row_model().denoised_:
            noise = None
        with working(self):
            return self.read(X, noise, errors).likelihood(self.fit_, effort)

    def score_samples(self, X: Data, noise: Noise = MODEL_NOISE, errors: Data = None) -> Array:
        """Give each row's log-likelihood, as observed through the noise.

        Parameters
        ----------
        X, noise, errors
            As for `denoise`.

        Returns
        -------
        array of shape (rows,)
            In nats.

        Examples
        --------
        >>> np.exp(Denoiser(random_state=0).fit([[0], [1], [1], [1]] * 50).score_samples([[0], [1]])).round(2)
        array([0.25, 0.75])
        """
        return self.likelihood(X, noise, errors).rows

    def score(self, X: Data, y: None = None, noise: Noise = MODEL_NOISE, errors: Data = None) -> float:
        """Give the mean log-likelihood of a row.

        Parameters
        ----------
        X, noise, errors
            As for `denoise`.
        y : ignored

        Returns
        -------
        float

        Examples
        --------
        >>> round(Denoiser(random_state=0).fit([[0], [1]] * 50).score([[1]]), 2)
        -0.69
        """
        return self.likelihood(X, noise, errors).mean

    def sample(self, n_samples: int = 1, random_state: RandomState = None) -> Data:
        """Draw new clean rows.

        Parameters
        ----------
        n_samples : int
        random_state : int, generator or None

        Returns
        -------
        array or data frame
            As for any estimator's `sample`.

        Examples
        --------
        >>> Denoiser(random_state=0).fit([[0, 1], [1, 1]] * 50).sample(3).shape
        (3, 2)
        """
        check_is_fitted(self)
        return self.fit_.row_model().sample(n_samples, random_state)

    def save(self, path: str | Path) -> None:
        """Write `model_` to a file, from which `debolt.load` gives it back.

        Parameters
        ----------
        path : path

        Examples
        --------
        >>> Denoiser(random_state=0).fit([[0], [1]] * 50).save("coin.safetensors")
        """
        check_is_fitted(self)
        self.model_.save(path)

    @property
    def model_(self) -> PriorEstimator | PatchDenoiser:
        """The fitted estimator."""
        return self.fit_.model

    @property
    def choice_(self) -> Choice:
        """The evidence for the prior."""
        return self.fit_.choice

    @property
    def prior_name_(self) -> str:
        """The kind of prior."""
        return self.fit_.choice.prior

    @property
    def n_features_in_(self) -> int:
        """The number of columns that `fit` was given, those that only pass through too."""
        return len(self._schema.conventions.table_names or self._schema)

    @property
    def feature_names_in_(self) -> Array:
        """Their names."""
        names = self._schema.conventions.table_names or self._schema.names
        if names is None or is_numbering(names):
            raise AttributeError("the training rows' columns had no names")
        return np.array(names, object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    # The steps that the command line takes one at a time, so that it can check its outputs before the work.

    def read_for_fitting(self, X: Data, errors: Data = None) -> Job:
        """Read training data. A job is taken as it is."""
        if isinstance(X, Job):
            return X
        estimator = estimator_for(self.prior)
        options = self._options(noise_or_errors(self._given_noise, errors))
        patches = Patches.WHERE_BETTER
        if estimator is not None:
            options = options.with_visible(estimator.visible)
            patches = Patches.WHERE_NEEDED if estimator.models_whole_images else patches
        if self.patch is not None:
            patches = Patches.ALWAYS
        with working(self):
            job = read_job(X, options, Target(None, patches, self.patch, self.strength))
            note_noise(job)
        return job if estimator is None else job.without_search()

    def read(self, X: Data, noise: Noise = MODEL_NOISE, errors: Data = None) -> RowsJob | PatchJob:
        """Read data for the fitted model."""
        check_is_fitted(self)
        fit = self.fit_
        if noise is MODEL_NOISE and errors is None:
            options = self._default_options()
        else:
            options = self._options(noise_or_errors(None if noise is MODEL_NOISE else noise, errors))
        if fit.is_of_patches:
            job = read_job(X, options, Target(fit.schema, Patches.ALWAYS, strength=self.strength))
        else:
            job = read_job(X, options.with_visible(fit.row_model().visible), Target(fit.schema, strength=self.strength))
        note_noise(job, is_stored=options.stored_noise is not None)
        if not fit.is_of_patches:
            job = job.with_learnt_noise(fit.row_model().stream)
        was_chosen_here = fit.training is not None and estimator_for(self.prior) is None
        return job if was_chosen_here else job.without_search()

    def adopt(self, fit: Fit) -> Self:
        """Become fitted."""
        self.fit_ = fit
        self._record(fit.diagnostics)
        return self

    def fit_result(
        self, job: Job, with_std: bool = False, checkpoint: str | Path | None = None, resume: bool = False
    ) -> Result:
        """Fit to a job's data, and denoise it."""
        settings = self._settings(checkpoint, resume)
        fit, result = job.with_learnt_noise(Stream(settings.seed)).fit_denoise(settings, with_std)
        self.adopt(fit)
        self._record(result.diagnostics)
        return result

    def result(self, job: Job, with_std: bool = False) -> Result:
        """Denoise a job's data."""
        result = job.denoise(self.fit_, with_std)
        self._record(result.diagnostics)
        return result

    @property
    def _schema(self) -> Schema:
        schema = self.fit_.schema
        if schema is None:
            raise AttributeError("only a denoiser that is fitted to rows has columns")
        return schema

    @property
    def _given_noise(self) -> Noise:
        of_prior = getattr(self.prior, "noise", None)
        if self.noise is None:
            return of_prior
        if of_prior is not None and joblib.hash(of_prior) != joblib.hash(self.noise):
            raise InputError("the Denoiser and its prior have different noises: give it to one of them")
        return self.noise

    def _options(self, noise: Noise) -> ReadOptions:
        return ReadOptions(
            noise=noise,
            kind=self.kind,
            columns=self.columns,
            blank=self.blank,
            decimal=self.decimal,
            qubits=self.qubits,
            header=self.header,
            transpose=self.transpose,
            bit_order=self.bit_order,
            time=self.time,
            group=self.group,
        )

    def _default_options(self) -> ReadOptions:
        """Use the noise that a fit here resolved and the model remembers, and otherwise the constructor's."""
        fit = self.fit_
        if fit.schema is None:
            return self._options(self._given_noise)
        model = fit.row_model()
        is_resolved = fit.training is not None and not fit.is_of_patches and not model.needs_noise_
        if self._given_noise is not None and not is_resolved:
            return self._options(self._given_noise)
        if model.needs_noise_:
            raise InputError(
                "this model was fitted with a noise that it can't store, such as error bars: give it again"
            )
        return replace(self._options(None), stored_noise=model.noise_, stored_level=fit.level)

    def _settings(self, checkpoint: str | Path | None, resume: bool) -> Settings:
        return Settings(estimator_for(self.prior), seed_from(self.random_state), self.n_jobs, checkpoint, resume)

    def _record(self, diagnostics: Diagnostics) -> None:
        self.remaining_error_ = diagnostics.remaining_error
        self.contradiction_ = diagnostics.contradiction
        self.learnt_noise_ = list(diagnostics.learnt_noise)
        self.noise_fits_ = diagnostics.contradiction is None
