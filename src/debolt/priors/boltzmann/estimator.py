"""The Boltzmann machine as a scikit-learn estimator. Its training is in `debolt.priors.boltzmann.learning`."""

import copy
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from debolt.channels import Channel, Exact
from debolt.core.observations import Observations
from debolt.core.prior import Prior
from debolt.core.queries import in_batches
from debolt.core.schema import Schema
from debolt.io import results
from debolt.io.frames import is_frame, to_pandas
from debolt.io.noise.resolution import noise_for_schema
from debolt.io.options import MODEL_NOISE, Data, Noise, ReadOptions, Visible, noise_or_errors
from debolt.io.rows import Rows, read_rows
from debolt.priors.boltzmann import inspection, validation_rows
from debolt.priors.boltzmann.learning import training, trials
from debolt.priors.boltzmann.learning.design import Design, checked_layer_sizes, checked_settings
from debolt.priors.boltzmann.learning.initialisation import initial_machine
from debolt.priors.boltzmann.learning.online import OnlineTraining
from debolt.priors.boltzmann.machine import Machine
from debolt.priors.boltzmann.parameters import machine_from, parameters_of
from debolt.priors.codes.recoded import Code, Recoded, inner_and_code, recoded
from debolt.priors.estimator import PriorEstimator, in_words
from debolt.priors.learning.checkpoints import Checkpoint
from debolt.priors.learning.validation import Check
from debolt.runtime.arguments import is_auto, is_diagonal, positive_integer
from debolt.runtime.arrays import Array
from debolt.runtime.errors import DivergenceError, InputError, finite
from debolt.runtime.randomness import RandomState, Stream, seed_from
from debolt.runtime.working import working

Auto = Literal["auto"]


class BoltzmannMachine(ClassNamePrefixFeaturesOutMixin, TransformerMixin, PriorEstimator):
    """A restricted or deep Boltzmann machine for the clean rows behind noisy ones.

    It is trained by the stochastic Blahut-Arimoto iteration of Li and Chen (2020). Choose it over `Mixture` for many
    rows of many columns, where more components go on gaining.

    Parameters
    ----------
    hidden : tuple of int, or "auto"
        The hidden layers' sizes, from the visible layer up. "auto" is one layer, sized by the data.
    noise : a noise, a distortion, a dictionary of noises by column, or None
        What the rows were seen through. With None, and in columns that a dictionary leaves out, they are clean but
        for missing values.
    visible : "auto", "found", "binary", "categorical", "ordered", "gaussian", or a dictionary of kinds by column
        "found" gives each column the kind that its values show. A dictionary does too, but for the columns for which it
        says "category", "ordered" or "real", or lists the categories. Its key "*" stands for every column.
        "auto" is "found" for text, flips, or a noise for each column. Otherwise it is binary for data that is all 0
        and 1, and Gaussian for other numbers. With "binary" and no noise, values between 0 and 1 are probabilities.
        "binary" and "gaussian" always give plain units: no one-hot columns are grouped, and no continuous column is
        given levels.
    covariance : "full" or "diagonal"
        Of a Gaussian visible layer, given the hidden units.
    n_steps, batch_size, learning_rate, weight_decay, sweeps : number or "auto"
        Gradient steps; rows a step; Adam's highest rate; the pull of weights toward zero; and Gibbs
        sweeps a step for the model's chains. "auto" chooses by the data's size.
    tempering : bool
        Use parallel tempering for the model's chains, or sum exactly where that is cheap. Plain chains can collapse.
    warm_start : bool
        Let `fit` go on from the machine already fitted.
    callback : function of (model, check), optional
        Called at each entry of `history_`, with a copy of the machine as it then is. If it returns true, the fit stops.
    random_state : int, generator or None
    n_jobs : int or None
        Threads; None is every core. The result doesn't depend on it.
    device : str or None
        A PyTorch device, such as "cuda", to train and sample on. None is the Numba back end.
    verbose : bool
        Show progress bars.

    Attributes
    ----------
    recipe_ : Recipe
        The training settings used.
    history_ : list of Check
        The checks made during training, each with its `step` and the `training` and `held_out` log-likelihoods.
    held_out_ : array
        The rows that those were made on, which are never trained on. Under `sample_weight`, a row is listed once for
        each of its repeats that is held out.

    Examples
    --------
    >>> from debolt import Flip
    >>> noisy = Flip(0.1).corrupt([[0] * 8, [1] * 8] * 100, random_state=0)
    >>> model = BoltzmannMachine((4,), Flip(0.1), n_steps=100, random_state=0).fit(noisy)
    >>> model.denoise([[1, 1, 0, 1, 1, 1, 1, 1]])
    array([[1, 1, 1, 1, 1, 1, 1, 1]], dtype=uint8)
    """

    name = "boltzmann"
    description = "Boltzmann machine"
    continuous_adjective = "Gaussian"
    prior_type = Machine
    models_whole_images = True
    prior_: Machine | Recoded
    _online: OnlineTraining | None = None
    _gibbs_calls = 0

    def __init__(
        self,
        hidden: Sequence[int] | int | Auto = "auto",
        noise: Noise = None,
        *,
        visible: Visible = "auto",
        covariance: str = "full",
        n_steps: int | Auto = "auto",
        batch_size: int | Auto = "auto",
        learning_rate: float | Auto = "auto",
        weight_decay: float | Auto = "auto",
        sweeps: int | Auto = "auto",
        tempering: bool = True,
        warm_start: bool = False,
        callback: Callable[["BoltzmannMachine", Check], object] | None = None,
        random_state: RandomState = None,
        n_jobs: int | None = None,
        device: str | None = None,
        verbose: bool = False,
    ) -> None:
        self.hidden = hidden
        self.noise = noise
        self.visible = visible
        self.covariance = covariance
        self.n_steps = n_steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.sweeps = sweeps
        self.tempering = tempering
        self.warm_start = warm_start
        self.callback = callback
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device
        self.verbose = verbose

    # What users call.

    def fit(
        self,
        X: Data,
        y: None = None,
        errors: Data = None,
        sample_weight: Data = None,
        checkpoint: str | Path | None = None,
        resume: bool = False,
        *,
        X_val: Data = None,
    ) -> Self:
        """Learn the distribution of clean rows from observed ones.

        Parameters
        ----------
        X, y, errors, sample_weight, checkpoint, resume
            As for `PriorEstimator.fit`.
        X_val : array or data frame, optional
            Rows to hold out, under the same noise, in place of some of `X`.

        Returns
        -------
        self

        Examples
        --------
        >>> model = BoltzmannMachine((2,), n_steps=5).fit([[0, 0], [1, 1]] * 10, X_val=[[0, 0], [1, 1]])
        >>> model.held_out_
        array([20, 21])
        """
        if X_val is None:
            return super().fit(X, y, errors, sample_weight, checkpoint, resume)
        if sample_weight is not None or errors is not None:
            raise InputError("X_val can't go with sample_weight or errors, which belong to the rows of X")
        both, n_validation_rows = validation_rows.joined(X, X_val)
        with working(self):
            rows = self.read_for_fitting(both)
        data = validation_rows.WithValidationRows(**vars(rows.observations), n_validation_rows=n_validation_rows)
        return self.fit_observations(data, rows.schema, checkpoint, resume)

    def partial_fit(self, X: Data, y: None = None, errors: Data = None) -> Self:
        """Take one pass over a batch of rows. The first batch sets the kind of machine and where it starts.

        The rate falls with the steps taken so far. Nothing is held out, so only a blow-up is caught. A batch of 100
        rows or more is screened for outliers on its own, as `fit` would screen it.

        Parameters
        ----------
        X, y, errors
            As for `fit`.

        Returns
        -------
        self

        Examples
        --------
        >>> BoltzmannMachine((2,)).partial_fit([[0, 0], [1, 1]]).partial_fit([[1, 1]]).hidden_sizes_
        (2,)
        """
        if hasattr(self, "prior_"):
            data = self.read(X, MODEL_NOISE, errors).observations
            fitted, code = inner_and_code(self.prior_)
            machine = self._learn_batch(data.recoded(code), self.schema_, self.seed_, fitted)
            self.prior_ = recoded(machine, code)
            return self
        rows = self.read_for_fitting(X, errors)
        seed = seed_from(self.random_state)
        machine = self._learn_batch(rows.observations, rows.schema, seed, None)
        return self.adopt(machine, rows.schema, seed, rows.observations.channel)

    def transform(self, X: Data, noise: Noise = MODEL_NOISE, errors: Data = None) -> Array:
        """Give the top hidden layer's mean-field probabilities, given each row.

        Parameters
        ----------
        X, noise, errors
            As for `denoise`.

        Returns
        -------
        array of shape (rows, top layer)

        Examples
        --------
        >>> model = BoltzmannMachine.from_parameters([[[2], [2]]], [[0, 0], [-2]])
        >>> model.transform([[0, 0], [1, 1]]).round(2)
        array([[0.12],
               [0.88]])
        """
        data = self.read(X, noise, errors).observations
        prior = self.prior_
        with working(self):
            batches = in_batches(prior, data, lambda tilt, _: prior.top_layer(tilt), self.stream, "Transforming")
            return finite("the top layer", np.concatenate([top for _, top in batches]))

    def fit_transform(self, X: Data, y: None = None, errors: Data = None, **options: Data) -> Array:
        """Fit to these rows and transform them.

        Parameters
        ----------
        X, y, errors, **options
            As for `fit`.

        Returns
        -------
        array of shape (rows, top layer)

        Examples
        --------
        >>> BoltzmannMachine((3,), n_steps=5).fit_transform([[0, 0], [1, 1]]).shape
        (2, 3)
        """
        return self.fit(X, y, errors=errors, **options).transform(X, errors=errors)

    def gibbs(self, X: Data, sweeps: int = 1, random_state: RandomState = None) -> Data:
        """Run block Gibbs sampling from these rows, one chain a row.

        Parameters
        ----------
        X : array or data frame
            Clean rows, with no missing values.
        sweeps : int
        random_state : int, generator or None
            By default each call goes on with new random numbers.

        Returns
        -------
        array or data frame like `X`

        Examples
        --------
        >>> model = BoltzmannMachine.from_parameters([[[0], [0]]], [[30, -30], [0]])
        >>> model.gibbs(np.array([[0, 1]]))
        array([[1, 0]])
        """
        rows = self.read(X, Exact())
        codes = rows.observations.values
        if np.isnan(codes).any():
            raise InputError(
                "a chain can't start from a row with missing values, or with a category that the model lacks"
            )
        stream = self._fresh_stream(random_state)["gibbs"]
        if random_state is None:
            self._gibbs_calls += 1
            stream = stream[self._gibbs_calls]
        with working(self):
            codes = finite("a chain", self.gibbs_on_codes(codes, positive_integer(sweeps, "sweeps"), stream))
        samples = results.like_input(rows, codes)
        if isinstance(samples, np.ndarray) and self.schema_.kinds.is_binary.all():
            return samples.astype(rows.cells.values.dtype, copy=False)
        return samples

    @classmethod
    def from_parameters(
        cls,
        weights: Sequence[ArrayLike],
        biases: Sequence[ArrayLike],
        sigma: ArrayLike | None = None,
        states: ArrayLike | None = None,
        **options: Data,
    ) -> Self:
        """Make a fitted machine with these parameters.

        Parameters
        ----------
        weights : sequence of arrays
            One (lower layer, upper layer) matrix for each hidden layer.
        biases : sequence of arrays
            The visible layer's, and then each hidden layer's.
        sigma : number or array, optional
            It makes the visible layer Gaussian, with energy Σ (y − b)²/2σ² − (y/σ²) W h − c·h.
        states : array, optional
            Each column's number of categories, or 0 if it is continuous. A binary or continuous column has one row of
            the first matrix, and a categorical column has one for each category.
        **options
            For the constructor.

        Returns
        -------
        BoltzmannMachine

        Examples
        --------
        >>> BoltzmannMachine.from_parameters([np.zeros((3, 2))], [np.zeros(3), np.zeros(2)]).summary()
        'Boltzmann machine 3-2'
        """
        model = cls(**options)
        with working(model):
            machine = machine_from(weights, biases, sigma, states)
        visible = "binary"
        if sigma is not None:
            visible = "gaussian"
            model.set_params(covariance=options.get("covariance", "diagonal"))
        if states is not None:
            visible = "auto"
        model.set_params(hidden=machine.hidden, visible=visible)

        schema = inspection.unnamed_schema(machine)
        seed = 0 if model.random_state is None else seed_from(model.random_state)
        return model.adopt(machine, schema, seed, noise_for_schema(model.noise, schema).channel)

    def to_parameters(self) -> dict[str, Array | list[Array]]:
        """Give the machine's parameters, as `from_parameters` takes them.

        Returns
        -------
        dict
            It has `weights` and `biases`, and for Gaussian units `sigma` or a full `covariance`. Unless the units are
            all binary or all Gaussian, it has `states` too. One-hot columns are then one categorical unit, after the
            other binary ones, and a continuous column that was given levels is those.

        Examples
        --------
        >>> BoltzmannMachine.from_parameters([[[2]]], [[0], [-1]]).to_parameters()["weights"]
        [array([[2.]])]
        """
        return parameters_of(self._machine)

    @property
    def components_(self) -> Array:
        """The first layer's filters, of shape (hidden units, visible units), as in `BernoulliRBM`."""
        check_is_fitted(self)
        return inspection.filters(self._machine)

    @property
    def hidden_sizes_(self) -> tuple[int, ...]:
        """The sizes of the fitted hidden layers."""
        return self._machine.hidden

    # What every estimator gives the rest of debolt.

    def learn(self, data: Observations, stream: Stream) -> Machine:
        """Train a new machine with a unit for each column as it is. Held-out rows are scored only to steer training."""
        fit = training.Fit.prepare(data, self._design(), stream)
        fit.run(min_checks=0)
        return fit.finished()

    def learn_all(self, data: Observations, schema: Schema, stream: Stream, checkpoint: Checkpoint | None) -> Prior:
        """Choose the visible units and train a machine, or go on from the fitted one, and keep the fit's history."""
        self._online = None
        design = self._design()
        fitted = None
        code = None
        if self._is_warm:
            fitted, code = inner_and_code(self.prior_)
            if code is not None and code.outer_kinds != data.kinds:
                raise InputError("a fitted machine can only go on with data of the same kind and width")
        elif self._may_recode:
            code = trials.choose_code(data, design, stream["code"])

        design = trials.with_ordered_columns(design, schema, code)
        fit = training.Fit.prepare(data.recoded(code), design, stream, fitted, validation_rows.count_in(data))
        self.recipe_ = fit.learner.recipe
        if self.callback is None:
            self.history_ = fit.run(fit.affordable_checks, checkpoint)
        else:
            self.history_ = fit.run(training.FULL_HISTORY, checkpoint, self._stopping_rule(fit, schema, code))
        self.held_out_ = fit.held_out_rows
        return recoded(fit.finished(), code)

    def learn_more(self, prior: Prior, data: Observations, stream: Stream) -> Machine:
        """Fine-tune a machine that is nearly right."""
        assert isinstance(prior, Machine)
        return training.fine_tuned(prior, data, self._design(), stream)

    def for_trial(self, steps: int) -> trials.Trial:
        """Give a short fit of a machine like this one, which will only be scored."""
        return trials.Trial(trials.with_steps(self._design(), steps), self._may_recode)

    def for_brief_fit(self) -> Self:
        """Give a copy with a third of its last fit's steps, unless their number was given."""
        if not is_auto(self.n_steps):
            return self
        return copy.copy(self).set_params(n_steps=self.recipe_.steps // 3, batch_size=self.recipe_.batch_size)

    def student(self, covariance: str) -> Self:
        """Give a machine for `denoise_model` to fit, which starts from this one unless a closed form is better.

        That is so for continuous columns alone, where either machine has a full covariance.
        """
        are_both_diagonal = self.prior_.describe().get("covariance") == covariance == "diagonal"
        has_discrete_units = bool(self._machine.kinds.is_discrete.any())
        is_warm = are_both_diagonal or has_discrete_units
        student = type(self)(self.hidden_sizes_, covariance=covariance, warm_start=is_warm)
        student.set_params(n_jobs=self.n_jobs, device=self.device, verbose=self.verbose)
        if is_warm:
            student.adopt(self.prior_, self.schema_, self.seed_, None)
        return student

    def read_for_fitting(self, X: Data, errors: Data = None) -> Rows:
        """Read training rows. A warm start keeps the fitted machine's order of columns, and its categories."""
        if self._is_warm:
            has_names = is_frame(to_pandas(X)) and self.schema_.names
            if has_names or self.schema_.categories:
                options = ReadOptions.plain(noise_or_errors(self.noise, errors), self.visible)
                return read_rows(X, options, self.schema_)
        return super().read_for_fitting(X, errors)

    def gibbs_on_codes(self, codes: Array, sweeps: int, stream: Stream) -> Array:
        """Run block Gibbs from flat rows in which categories are codes."""
        return self.placed_prior.gibbs(codes, sweeps, stream)

    @property
    def placed_prior(self) -> Machine | Recoded:
        """`prior_`, set to run on `device`."""
        return self.prior_.on(self.device)

    @property
    def unseen_rows(self) -> Array:
        """The held-out rows. A machine is too slow to fit again for each fold."""
        return self.held_out_

    def summary(self) -> str:
        """Give its layers' sizes, and what else is special about it."""
        facts = self.prior_.describe()
        sizes = "-".join(map(str, [self.n_features_in_, *self.hidden_sizes_]))
        parts = [f"{self.description} {sizes}"]
        parts += [in_words(name, facts[name]) for name in ("covariance", "levels", "exclusive_groups") if name in facts]
        if facts.get("sampling") == "stored starts":
            parts.append("sampled from stored starts, since its chains don't mix")
        return ", ".join(parts)

    @property
    def _machine(self) -> Machine:
        """The fitted machine, without any code between it and the columns."""
        return inner_and_code(self.prior_)[0]

    @property
    def _n_features_out(self) -> int:
        return self.hidden_sizes_[-1]

    @property
    def _is_warm(self) -> bool:
        return self.warm_start and hasattr(self, "prior_")

    @property
    def _may_recode(self) -> bool:
        """Whether columns may be grouped or given levels. "binary" and "gaussian" ask for a unit for each."""
        return self.visible not in ("binary", "gaussian")

    def _design(self) -> Design:
        hidden = checked_layer_sizes(self.hidden)
        settings = checked_settings(self.n_steps, self.batch_size, self.sweeps, self.learning_rate, self.weight_decay)
        return Design(hidden, not is_diagonal(self.covariance), self.tempering, self.device, settings)

    def _stopping_rule(self, fit: training.Fit, schema: Schema, code: Code | None) -> Callable[[list[Check]], bool]:
        """Give a function that shows the user's callback a copy of the model after each check."""

        def should_stop(history: list[Check]) -> bool:
            assert self.callback is not None
            model = copy.copy(self).adopt(recoded(fit.current(), code), schema, 0, fit.data.channel)
            model.history_ = list(history)
            return bool(self.callback(model, history[-1]))

        return should_stop

    def _learn_batch(self, data: Observations, schema: Schema, seed: int, fitted: Machine | None) -> Machine:
        design = trials.with_ordered_columns(self._design(), schema, None)
        stream = Stream(seed)["online"]
        with working(self):
            if self._online is None:
                self._online = OnlineTraining(data, design, fitted, stream)
            try:
                return self._online.learn(data, design, stream)
            except DivergenceError:
                self._online = None  # The next batch goes on from the last machine that was given out.
                raise


def plain_gaussian(X: Array, noise: Channel | None, seed: int) -> BoltzmannMachine:
    """Give the Gaussian that a full-covariance machine starts from, as a machine whose one hidden unit is idle."""
    rows = read_rows(X, ReadOptions.plain(noise, "gaussian"))
    machine, _ = initial_machine(rows.observations, Design(hidden=(1,)), len(X), Stream(seed))
    return BoltzmannMachine((1,), random_state=seed).adopt(machine, rows.schema, seed, None)
