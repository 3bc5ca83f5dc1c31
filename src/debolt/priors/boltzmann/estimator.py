"""The Boltzmann machine as a scikit-learn estimator."""

import copy
import numbers
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from debolt.channels import Channel, Distortion, Exact
from debolt.core.loop import Schedule, batches, take_steps
from debolt.core.observations import Observations
from debolt.core.queries import in_batches, likelihood
from debolt.core.schema import Label, Schema
from debolt.io import results
from debolt.io.comparison import in_same_order, read_alike
from debolt.io.frames import is_frame, to_pandas
from debolt.io.noise.resolution import noise_for_schema
from debolt.io.options import MODEL_NOISE, ReadOptions, noise_or_errors
from debolt.io.rows import Rows, read_rows
from debolt.priors.boltzmann.learning import training
from debolt.priors.boltzmann.learning.learner import BoltzmannLearner
from debolt.priors.boltzmann.learning.recipe import checks_afforded, validation_effort
from debolt.priors.boltzmann.machine import Machine
from debolt.priors.boltzmann.parameters import machine_from, parameters_of
from debolt.priors.codes import search
from debolt.priors.codes.recoded import Code, inner_and_code, recoded
from debolt.priors.estimator import PriorEstimator, in_words
from debolt.priors.learning.checkpoints import Checkpoint
from debolt.priors.learning.folds import Folds, is_ahead
from debolt.priors.learning.validation import BLOW_UPS, Check, Split, validated_training
from debolt.runtime import progress
from debolt.runtime.arguments import is_auto, is_diagonal, positive_integer
from debolt.runtime.arrays import Array
from debolt.runtime.errors import DivergenceError, InputError, finite
from debolt.runtime.randomness import Stream, seed_from
from debolt.runtime.working import working

_ONLINE_ROWS = 10_000  # What `partial_fit` sizes a machine for, since it can't know.
_MANY_REALS = 32
_TRIAL_STEPS = 300
_CHECKS = 24


class BoltzmannMachine(ClassNamePrefixFeaturesOutMixin, TransformerMixin, PriorEstimator):
    """A Boltzmann machine for the clean rows behind noisy ones, trained by Blahut-Arimoto.

    Parameters
    ----------
    hidden : tuple of int, or "auto"
        The hidden layers' sizes, from the visible layer up. "auto" is one layer, sized by the data.
    noise : a noise, a distortion, a dictionary of noises by column, or None
        What the rows were seen through. With None, and in columns that a dictionary leaves out, they are clean but
        for blanks.
    visible : "auto", "found", "binary", "categorical", "ordered", "gaussian", or a dictionary of kinds by column
        "found" gives each column the kind that its values show. A dictionary does too, but for the columns for which it
        says "category", "ordered" or "real", or lists the categories. Its key "*" stands for every column.
        "auto" is "found" for text, flips, or a noise for each column. Otherwise it is binary for data that is all 0
        and 1, and Gaussian for other numbers. With "binary" and no noise, values between 0 and 1 are probabilities.
        "binary" and "gaussian" always give plain units: no exclusive bits are grouped, and no real is given levels.
    covariance : "full" or "diagonal"
        Of a Gaussian visible layer, given the hidden units.
    n_steps, batch_size, learning_rate, weight_decay, sweeps : number or "auto"
        Gradient steps; rows a step; Adam's highest rate; the pull of weights toward zero; and Gibbs
        sweeps a step for the model's chains. "auto" chooses by the data's size.
    tempering : bool
        Temper the model's chains, or sum exactly where that is cheap. Plain chains can collapse.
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
    recipe_ : the training settings used.
    components_ : the first layer's filters, (hidden units, visible units).
    history_ : the held-out checks made during training, each with its `step`, `training` and `held_out`.
    held_out_ : the rows that those were made on, which are never trained on. Under `sample_weight`, a row
        is listed once for each of its repeats that is held out.
    """

    name = "boltzmann"
    description = "Boltzmann machine"
    prior_type = Machine
    models_whole_images = True
    prior_: Any
    _online: BoltzmannLearner | None

    def __init__(
        self,
        hidden: Any = "auto",
        noise: Any = None,
        *,
        visible: Any = "auto",
        covariance: str = "full",
        n_steps: Any = "auto",
        batch_size: Any = "auto",
        learning_rate: Any = "auto",
        weight_decay: Any = "auto",
        sweeps: Any = "auto",
        tempering: bool = True,
        warm_start: bool = False,
        callback: Callable[["BoltzmannMachine", Check], Any] | None = None,
        random_state: Any = None,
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

    @classmethod
    def from_parameters(
        cls, weights: Sequence[Any], biases: Sequence[Any], sigma: Any = None, states: Any = None, **options: Any
    ) -> Self:
        """A fitted machine with these parameters. `options` go to the constructor.

        weights : one (lower layer, upper layer) matrix for each hidden layer.
        biases : the visible layer's, then each hidden layer's.
        sigma : makes the visible layer Gaussian, with energy Σ (y − b)²/2σ² − (y/σ²) W h − c·h.
        states : each column's number of states, 0 for a real. A bit or a real has one row of the first matrix, and
            a column of more states has one for each.
        """
        model = cls(**options)
        with working(model):
            machine = machine_from(weights, biases, sigma, states)
        visible = "auto" if states is not None else "binary" if sigma is None else "gaussian"
        covariance = options.get("covariance", "full" if sigma is None else "diagonal")
        model.set_params(hidden=machine.hidden, visible=visible, covariance=covariance)
        categories: dict[int, list[Label]] = {
            at: list(range(size)) for at, size in enumerate(machine.kinds.n_categories.tolist()) if size > 2
        }
        columns = Schema((len(machine.kinds),), machine.kinds, None, categories)
        seed = 0 if model.random_state is None else seed_from(model.random_state)
        return model.adopt(machine, columns, seed, noise_for_schema(model.noise, columns).channel)

    def to_parameters(self) -> dict[str, Any]:
        """`weights` and `biases` as `from_parameters` takes them, and `sigma` or a full `covariance`.

        A machine with other units than bits or reals has `states` too. Exclusive bits are then one category, after the
        bits that are on their own, and a real that was given levels is those.
        """
        return parameters_of(inner_and_code(self.prior_)[0])

    @property
    def components_(self) -> Array:
        """What each hidden unit's log-odds gain for each unit of a row, as in `BernoulliRBM`."""
        check_is_fitted(self)
        machine = inner_and_code(self.prior_)[0]
        first, gaussian = (
            parameters_of(machine)["weights"][0].T,
            np.repeat(
                machine.kinds.is_continuous, np.where(machine.kinds.is_categorical, machine.kinds.n_categories, 1)
            ),
        )
        if machine.whitening is not None:
            first[:, gaussian] = (machine.whitening.whiten(np.eye(gaussian.sum())) @ machine.real_weights).T
        return first

    def fit(
        self,
        X: Any,
        y: Any = None,
        errors: Any = None,
        sample_weight: Any = None,
        checkpoint: Any = None,
        resume: bool = False,
        *,
        X_val: Any = None,
    ) -> Self:
        """As for any estimator. `X_val` are rows to hold out, under the same noise, in place of some of `X`."""
        if X_val is None:
            return super().fit(X, y, errors, sample_weight, checkpoint, resume)
        if sample_weight is not None or errors is not None:
            raise InputError("X_val can't go with sample_weight or errors, which belong to the rows of X")
        X, X_val = in_same_order(X, X_val)
        if is_frame(X) and is_frame(X_val):
            import pandas as pd

            both = pd.concat([X, X_val])
        else:
            both = np.vstack(read_alike(X, X_val)).reshape(-1, *np.shape(X)[1:])
        self._given_out = np.shape(X_val)[0]
        try:
            return super().fit(both, checkpoint=checkpoint, resume=resume)
        finally:
            del self._given_out

    def transform(self, X: Any, noise: Any = MODEL_NOISE, errors: Any = None) -> Array:
        """The top layer's probabilities given each row, by mean field: (rows, top layer)."""
        data, machine = self.read(X, noise, errors).observations, self.prior_
        with working(self):
            parts = in_batches(machine, data, lambda tilt, _: machine.top_layer(tilt), self.stream, "Transforming")
            return finite("the top layer", np.concatenate([top for _, top in parts]))

    def partial_fit(self, X: Any, y: Any = None, errors: Any = None) -> Self:
        """One pass over a batch of rows. The first batch sets the kind of machine and where it starts.

        The rate falls with the steps taken so far. Nothing is held out, so only a blow-up is caught.
        """
        if fitted := hasattr(self, "prior_"):
            columns, data, seed = self.schema_, self.read(X, MODEL_NOISE, errors).observations, self.seed_
        else:
            first = self.read_for_fitting(X, errors)
            columns, data, seed = first.schema, first.observations, seed_from(self.random_state)
        stream, design = Stream(seed)["online"], self._design(max(len(data), _ONLINE_ROWS), sharpened=0.0)
        machine, code = inner_and_code(self.prior_ if fitted else None)
        data, design = data.recoded(code), replace(design, ordered=columns.ordered)
        with working(self):
            learner = getattr(self, "_online", None)
            self._online = learner = learner or training.new_learner(data, design, machine, 0, stream)
            schedule, done = Schedule(None, design.settings.get("batch_size", 128)), learner.updates
            rows = batches(np.arange(len(data)), schedule.batch_size, stream["order"][done])
            steps, rate = range(done, done - (-len(data) // schedule.batch_size)), 0.5 / np.sqrt(1 + done / 200)
            try:
                with np.errstate(over="raise", invalid="raise"):
                    deque(take_steps(learner, data, rows, schedule, steps, stream, rate), maxlen=0)
                machine = recoded(learner.prior, code)
            except BLOW_UPS:
                self._online = None
                raise DivergenceError("training diverged on this batch, which was dropped: lower the rate") from None
        self.prior_ = machine
        return self if fitted else self.adopt(machine, columns, seed, data.channel)

    def fit_transform(self, X: Any, y: Any = None, errors: Any = None, **options: Any) -> Array:
        return self.fit(X, y, errors=errors, **options).transform(X, errors=errors)

    def gibbs(self, X: Any, sweeps: int = 1, random_state: Any = None) -> Any:
        """Plain block Gibbs from these rows, one chain a row. Each call goes on with new random numbers."""
        rows = self.read(X, Exact())
        data = rows.observations
        if np.isnan(data.values).any():
            raise InputError("a chain can't start from a row with blanks, or with a category that the model lacks")
        stream = self._fresh_stream(random_state)["gibbs"]
        if random_state is None:
            self._gibbs_calls: int = getattr(self, "_gibbs_calls", 0) + 1
            stream = stream[self._gibbs_calls]
        with working(self):
            later = finite("a chain", self.gibbs_on_codes(data.values, positive_integer(sweeps, "sweeps"), stream))
        later = results.like_input(rows, later)
        if isinstance(later, np.ndarray) and self.schema_.kinds.is_binary.all():
            return later.astype(rows.cells.values.dtype, copy=False)
        return later

    def gibbs_on_codes(self, codes: Array, sweeps: int, stream: Stream) -> Array:
        """Run block Gibbs from flat rows in which categories are codes."""
        return self.placed_prior.gibbs(codes, sweeps, stream)

    @property
    def hidden_sizes_(self) -> tuple[int, ...]:
        """The sizes of the fitted hidden layers."""
        return inner_and_code(self.prior_)[0].hidden

    @property
    def _n_features_out(self) -> int:
        return self.hidden_sizes_[-1]

    @property
    def placed_prior(self) -> Any:
        return self.prior_.on(self.device)

    def student(self, covariance: str) -> Self:
        """It starts from this machine where the forms agree. A full covariance starts better in closed form."""
        forms = {self.prior_.describe().get("covariance"), covariance}
        warm = None in forms or forms == {"diagonal"} or bool(self.schema_.kinds.is_discrete.any())
        student = type(self)(self.hidden_sizes_, covariance=covariance, warm_start=warm, n_jobs=self.n_jobs)
        student.set_params(device=self.device, verbose=self.verbose)
        return student.adopt(self.prior_, self.schema_, self.seed_, None) if warm else student

    def read_for_fitting(self, X: Any, errors: Any = None) -> Rows:
        """A warm start takes the columns in the fitted machine's order."""
        if not (self._is_warm and ((is_frame(to_pandas(X)) and self.schema_.names) or self.schema_.categories)):
            return super().read_for_fitting(X, errors)
        return read_rows(X, ReadOptions.plain(noise_or_errors(self.noise, errors), self.visible), self.schema_)

    @property
    def unseen_rows(self) -> Array:
        """A machine is too slow to fit again for each fold, and has kept some rows aside."""
        return self.held_out_

    def summary(self) -> str:
        """Give its layers' sizes, and what else is special about it."""
        facts = self.prior_.describe()
        parts = [f"{self.description} {'-'.join(map(str, [self.n_features_in_, *self.hidden_sizes_]))}"]
        parts += [in_words(name, facts[name]) for name in ("covariance", "levels", "exclusive_groups") if name in facts]
        if facts.get("sampling") == "stored starts":
            parts.append("sampled from stored starts, since its chains don't mix")
        return ", ".join(parts)

    @property
    def _is_warm(self) -> bool:
        return self.warm_start and hasattr(self, "prior_")

    def learn_all(self, data: Observations, columns: Schema, stream: Stream, checkpoint: Checkpoint | None) -> Any:
        code: Code | None = None
        self._learning = columns
        if self._is_warm:
            code = inner_and_code(self.prior_)[1]
            if code is not None and code.outer_kinds != data.kinds:
                raise InputError("a fitted machine can only go on with data of the same kind and width")
        elif self.visible not in ("binary", "gaussian"):
            code = search.exclusive_bits(data, stream["code"]) or self._levels(data, stream["code"])
        ordered = np.ones(data.shape[1], bool) if code and not data.kinds.is_discrete.any() else columns.ordered
        return recoded(self.train(data.recoded(code), stream, checkpoint, ordered), code)

    def for_trial(self, steps: int) -> Self:
        """An unfitted copy for a short fit that will only be scored."""
        trial = clone(self).set_params(n_steps=steps, callback=None)
        trial._is_trial = True  # noqa: SLF001 - its own kind
        return trial

    def _levels(self, data: Observations, stream: Stream) -> Code | None:
        """Levels for many reals, if short fits show that ordered units suit them better than Gaussian ones."""
        if data.shape[1] < _MANY_REALS or len(data) < 500 or isinstance(data.channel.reusable, Distortion):
            return None
        if (code := search.levels(data, stream)) is None:
            return None
        folds, scores = Folds.of(data.repeated(10**6, stream), stream), []
        for own in (code, None):
            with progress.hidden():
                prior = self.for_trial(_TRIAL_STEPS).train(
                    folds.training(0).recoded(own), stream, None, np.ones(data.shape[1], bool)
                )
                held_out = data.take(folds.held_out(0)[:200])
                scores.append(likelihood(recoded(prior, own), held_out, stream, 0.002).rows)
        return code if is_ahead(scores[0], scores[1]) else None

    def learn(self, data: Observations, stream: Stream) -> Machine:
        """Train a machine with plain units."""
        return self.train(data, stream, None)

    def train(
        self, data: Observations, stream: Stream, checkpoint: Checkpoint | None, ordered: Array | None = None
    ) -> Machine:
        self._online, data = None, data.repeated()
        split, fitted = (
            Split.of(data, stream["split"], getattr(self, "_given_out", 0)),
            inner_and_code(self.prior_)[0] if self._is_warm else None,
        )
        design = replace(self._design(len(data)), ordered=ordered)
        learner = training.new_learner(data.take(np.sort(split.training)), design, fitted, len(data), stream)
        self.recipe_ = recipe = learner.recipe
        data = data if fitted else training.affordable(data, learner, stream["blanks"])
        sharpened, warm_up = int(recipe.sharpened * recipe.steps), min(recipe.warm_up, recipe.steps // 10)
        schedule = Schedule(recipe.steps, recipe.batch_size, sharpened, warm_up)
        effort, saved = validation_effort(learner.prior, recipe), checkpoint.resumed(learner) if checkpoint else None
        afforded = checks_afforded(learner.prior, recipe)
        # Checks within stages change nothing, and are only for whoever looks at the history.
        wanted = _CHECKS if self.callback else 0 if progress.is_hidden() else afforded
        checks = int(np.clip(afforded, 4, _CHECKS // 2)), min(wanted, _CHECKS)
        self.history_ = saved.checks if saved else []
        with progress.bar("Training", recipe.steps) as report:
            for step, validation in validated_training(learner, data, schedule, split, stream, effort, saved, checks):
                report(step)
                if validation:
                    self.history_ = validation.checks
                if validation and checkpoint and validation.checks[-1].verdict != "seen":
                    checkpoint.write(learner, validation)
                if validation and self.callback and self.callback(self._as_it_is(learner, data), validation.checks[-1]):
                    break
        verdicts = [check.verdict for check in self.history_ if check.verdict != "seen"]
        if setbacks := verdicts.count("diverged") + verdicts[:-1].count("unstable"):
            progress.note(
                f"Training went astray {setbacks} time{'s' * (setbacks > 1)}, and was taken back to a lower rate."
            )
        self.held_out_ = np.sort(split.held_out if data.rows is None else data.rows[split.held_out])
        if getattr(self, "_is_trial", False):
            return learner.prior
        return training.finished(learner, data, fitted is not None and fitted.starts is not None, stream["finish"])

    def _as_it_is(self, learner: BoltzmannLearner, data: Observations) -> Self:
        return copy.copy(self).adopt(
            recoded(learner.prior, cast(Code | None, data.code)), self._learning, 0, data.channel
        )

    def learn_more(self, prior: Any, data: Observations, stream: Stream) -> Machine:
        data, design = data.repeated(), self._design(data.total)
        learner = training.new_learner(data, design, prior, len(data), stream)
        schedule = Schedule(max(learner.recipe.steps // 20, 100), learner.recipe.batch_size)
        rows = batches(np.arange(len(data)), schedule.batch_size, stream["order"])
        deque(take_steps(learner, data, rows, schedule, range(schedule.steps or 0), stream, 0.3), maxlen=0)
        return learner.prior

    def _design(self, rows: int, **chosen: Any) -> training.Design:
        hidden = None if is_auto(self.hidden) else _layer_sizes(self.hidden)
        counts = {"steps": self.n_steps, "batch_size": self.batch_size, "sweeps": self.sweeps}
        chosen |= {name: positive_integer(value, name) for name, value in counts.items() if not is_auto(value)}
        for name, value in (("learning_rate", self.learning_rate), ("weight_decay", self.weight_decay)):
            if is_auto(value):
                continue
            if (
                not isinstance(value, numbers.Real)
                or not 0 <= float(value) < np.inf
                or (name, value) == ("learning_rate", 0)
            ):
                raise InputError(f"{name} must be a positive number or 'auto', not {value!r}")
            chosen[name] = float(value)
        return training.Design(rows, hidden, not is_diagonal(self.covariance), self.tempering, self.device, chosen)


def plain_gaussian(X: Array, noise: Channel | None, seed: int) -> BoltzmannMachine:
    """The Gaussian that a full-covariance machine starts from, as a machine whose one hidden unit is idle."""
    rows = read_rows(X, ReadOptions.plain(noise, "gaussian"))
    columns = rows.schema
    data, design = rows.observations, training.Design(len(X), (1,), True, True, None, {})
    machine = training.start(data, design, Stream(seed))[0]
    return BoltzmannMachine((1,), random_state=seed).adopt(machine, columns, seed, None)


def _layer_sizes(hidden: Any) -> tuple[int, ...]:
    sizes = np.atleast_1d(hidden).tolist()
    if not sizes:
        raise InputError("hidden must name at least one layer")
    return tuple(positive_integer(size, "a hidden layer's size") for size in sizes)
