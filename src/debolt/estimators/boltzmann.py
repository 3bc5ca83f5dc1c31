"""The Boltzmann machine as a scikit-learn estimator."""

import numbers
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from debolt.arrays import Array
from debolt.channels import Channel, ExactBits, Gaussian, Observations
from debolt.errors import DivergenceError, InputError
from debolt.estimators.base import OWN_NOISE, Denoiser, is_auto, positive_integer, seed_from
from debolt.estimators.rows import read_rows
from debolt.priors.batches import in_batches
from debolt.priors.boltzmann.binary import BinaryMachine
from debolt.priors.boltzmann.gaussian import GaussianMachine
from debolt.priors.boltzmann.learning import defaults
from debolt.priors.boltzmann.learning.learner import BoltzmannLearner
from debolt.priors.boltzmann.learning.recipe import Recipe
from debolt.priors.boltzmann.machine import Machine
from debolt.priors.boltzmann.parameters import machine_from, parameters_of
from debolt.randomness import Stream
from debolt.tilt import Subset, TiltedRows
from debolt.training.checkpoints import Checkpoint, train
from debolt.training.loop import FIRST_SHARPNESS, Plan, take_steps
from debolt.training.validation import Split

MOST_WEIGHTS = 2**27
MOST_FULL_COLUMNS = 2**13
_ONLINE_ROWS = 10_000  # What `partial_fit` sizes a machine for, since it can't know.


class BoltzmannMachine(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Denoiser):
    """A Boltzmann machine for the clean rows behind noisy ones, trained by Blahut-Arimoto.

    Parameters
    ----------
    hidden : tuple of int, or "auto"
        The hidden layers' sizes, from the visible layer up. "auto" is one layer, sized by the data.
    noise : Flip, Gaussian, Hamming, SquaredError or None
        What the rows were seen through. With None they are clean, but for blanks.
    visible : "auto", "binary" or "gaussian"
        "auto" follows the noise, or with no noise is binary for data that is all 0 and 1. With "binary"
        and no noise, values between 0 and 1 are probabilities.
    covariance : "full" or "diagonal"
        Of a Gaussian visible layer, given the hidden units.
    n_steps, batch_size, learning_rate, weight_decay, sweeps : number or "auto"
        Gradient steps; rows a step; Adam's highest rate; the pull of weights toward zero; and Gibbs
        sweeps a step for the model's chains. "auto" chooses by the data's size.
    tempering : bool
        Temper the model's chains, or sum exactly where that is cheap. Plain chains can collapse.
    warm_start : bool
        Let `fit` go on from the machine already fitted.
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
    history_ : the held-out checks made during training.
    held_out_ : the rows that those were made on.
    """

    _online: BoltzmannLearner | None

    def __init__(
        self,
        hidden: Any = "auto",
        noise: Channel | None = None,
        *,
        visible: str = "auto",
        covariance: str = "full",
        n_steps: Any = "auto",
        batch_size: Any = "auto",
        learning_rate: Any = "auto",
        weight_decay: Any = "auto",
        sweeps: Any = "auto",
        tempering: bool = True,
        warm_start: bool = False,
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
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device
        self.verbose = verbose

    @staticmethod
    def prior_type(binary: bool) -> type[BinaryMachine] | type[GaussianMachine]:
        return BinaryMachine if binary else GaussianMachine

    @classmethod
    def from_parameters(cls, weights: Sequence[Any], biases: Sequence[Any], sigma: Any = None, **options: Any) -> Self:
        """A fitted machine with these parameters. `options` go to the constructor.

        weights : one (lower layer, upper layer) matrix for each hidden layer.
        biases : the visible layer's, then each hidden layer's.
        sigma : makes the visible layer Gaussian, with energy Σ (y − b)²/2σ² − (y/σ²) W h − c·h.
        """
        model = cls(**options)
        with model._working():
            machine = machine_from(weights, biases, sigma)
        model.set_params(hidden=machine.hidden, visible="binary" if machine.binary else "gaussian")
        model.set_params(covariance=options.get("covariance", "full" if machine.binary else "diagonal"))
        seed = 0 if model.random_state is None else seed_from(model.random_state)
        model._adopt(machine, (machine.columns,), None, seed, model.noise)
        return model

    def to_parameters(self) -> dict[str, Any]:
        """`weights` and `biases` as `from_parameters` takes them, and `sigma` or a full `covariance`."""
        return parameters_of(self.prior_)

    def transform(self, X: Any, noise: Any = OWN_NOISE, errors: Any = None) -> Array:
        """The top layer's probabilities given each row, by mean field: (rows, top layer)."""
        data, machine = self._observations(self._read(X), noise, errors), self.prior_
        with self._working():
            batches = in_batches(machine, data, lambda tilt, _: machine.top_layer(tilt), self._stream, "Transforming")
            return np.concatenate([top for _, top in batches])

    def partial_fit(self, X: Any, y: Any = None, errors: Any = None) -> Self:
        """One pass over a batch of rows. The first batch sets the kind of machine and where it starts.

        The rate falls with the steps taken so far. Nothing is held out, so only a blow-up is caught.
        """
        fitted = hasattr(self, "prior_")
        rows = self._read(X) if fitted else read_rows(X)
        if fitted:
            data = self._observations(rows, OWN_NOISE, errors)
        else:
            data = Observations(rows.values, self._training_channel(rows, errors))
        seed, everything = self.seed_ if fitted else seed_from(self.random_state), np.arange(len(rows.values))
        stream = Stream(seed)["online"]
        with self._working():
            if getattr(self, "_online", None) is None:
                start = self.prior_ if fitted else None
                self._online = self._learner(data, everything, data.channel.binary, stream, start, online=True)
            learner = self._online
            assert learner is not None
            plan = Plan(0, self._chosen_settings().get("batch_size", 128), warm_up=20, cooling=False)
            steps = range(learner.updates, learner.updates - (-len(everything) // plan.batch_size))
            rate = 0.5 / np.sqrt(1 + learner.updates / 200)
            try:
                with np.errstate(over="raise", invalid="raise"):
                    deque(take_steps(learner, data, everything, plan, steps, stream, rate), maxlen=0)
                machine = learner.prior
            except (FloatingPointError, np.linalg.LinAlgError):
                self._online = None
                raise DivergenceError("training diverged on this batch, which was dropped: lower the rate") from None
        if fitted:
            self.prior_ = machine
        else:
            self._adopt(machine, rows.row_shape, rows.names, seed, data.channel)
        return self

    def fit_transform(self, X: Any, y: Any = None, errors: Any = None, **options: Any) -> Array:
        return self.fit(X, y, errors=errors, **options).transform(X, errors=errors)

    def gibbs(self, X: Any, sweeps: int = 1, random_state: Any = None) -> Any:
        """Plain block Gibbs from these rows, one chain a row. Each call goes on with new random numbers."""
        rows = self._read(X)
        if np.isnan(rows.values).any():
            raise InputError("a chain can't start from a row with blanks")
        if self.prior_.binary:
            ExactBits().check(rows.values)
        stream = self._fresh_stream(random_state)["gibbs"]
        if random_state is None:
            self._gibbs_calls: int = getattr(self, "_gibbs_calls", 0) + 1
            stream = stream[self._gibbs_calls]
        with self._working():
            later = self._prior.gibbs(rows.values, positive_integer(sweeps, "sweeps"), stream)
        return rows.like_input(later.astype(rows.values.dtype) if self.prior_.binary else later)

    @property
    def _n_features_out(self) -> int:
        return self.prior_.hidden[-1]

    @property
    def _prior(self) -> Any:
        return self.prior_ if self.prior_.device == self.device else replace(self.prior_, device=self.device)

    def _working(self) -> Any:
        if self.device is not None:
            from debolt.priors.boltzmann.pytorch import checked_device

            checked_device(self.device)
        return super()._working()

    def _student(self, covariance: str) -> Self:
        """It starts from this machine where the forms agree. A full covariance starts better in closed form."""
        machine = self.prior_
        warm = machine.binary or covariance == machine.describe()["covariance"] == "diagonal"
        student = type(self)(machine.hidden, covariance=covariance, warm_start=warm, n_jobs=self.n_jobs)
        student.set_params(device=self.device, verbose=self.verbose)
        if warm:
            student.prior_ = machine
        return student

    def _learn(self, data: TiltedRows, binary: bool, stream: Stream, checkpoint: Checkpoint | None) -> Machine:
        self._online = None
        split = Split.of(data, stream["split"])
        start = self.prior_ if self.warm_start and hasattr(self, "prior_") else None
        learner = self._learner(data, split.training, binary, stream, start)
        self.recipe_ = recipe = learner.recipe
        noisy_bits = binary and not np.all(getattr(data.tilt(slice(0, 64)), "field", 0) == 0)
        easing = recipe.steps // 7 if noisy_bits and start is None else 0
        plan = Plan(recipe.steps, recipe.batch_size, warm_up=min(300, recipe.steps // 10), easing=easing)
        effort = defaults.validation_effort(learner.prior, recipe)
        self.history_ = train(learner, data, plan, split, stream, effort, checkpoint)
        self.held_out_ = np.sort(split.order[: split.held])
        return learner.finished(data, stream["finish"])

    def _learner(
        self,
        data: TiltedRows,
        training: Array,
        binary: bool,
        stream: Stream,
        start: Machine | None,
        online: bool = False,
    ) -> BoltzmannLearner:
        rows, columns = data.shape
        if self.covariance not in ("full", "diagonal"):
            raise InputError(f"covariance must be 'full' or 'diagonal', not {self.covariance!r}")
        full = self.covariance == "full" and not binary
        expected = max(rows, _ONLINE_ROWS * online)
        hidden = defaults.hidden_for(expected, columns, binary) if is_auto(self.hidden) else _layer_sizes(self.hidden)
        _check_size(columns, hidden, binary, full)
        chosen = self._chosen_settings()
        if start is None:
            known, sharpness = Subset(data, np.sort(training)), 1.0 if online else FIRST_SHARPNESS
            machine, margin = defaults.starting_machine(known, hidden, binary, full, sharpness, stream)
        elif (start.binary, start.columns) == (binary, columns):
            machine, margin = defaults.resumed_machine(start)
        else:
            raise InputError("a fitted machine can only go on with data of the same kind and width")
        machine = replace(machine, device=self.device)
        recipe: Recipe = replace(defaults.recipe_for(machine, data, self.tempering, expected), **chosen)
        return _learner_type(self.device)(machine, recipe, 0 if online else rows, stream["chains"], margin)

    def _chosen_settings(self) -> dict[str, Any]:
        counts = {"steps": self.n_steps, "batch_size": self.batch_size, "sweeps": self.sweeps}
        chosen: dict[str, Any] = {name: positive_integer(v, name) for name, v in counts.items() if not is_auto(v)}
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
        return chosen | ({"plain_sweeps": 0} if "sweeps" in chosen else {})


def plain_gaussian(rows: Array, noise: Channel | None, seed: int) -> BoltzmannMachine:
    """The Gaussian that a full-covariance machine starts from, as a machine whose one hidden unit is idle."""
    data = Observations(rows.reshape(len(rows), -1), noise or Gaussian(0.0))
    model = BoltzmannMachine((1,), random_state=seed)
    model._adopt(
        defaults.starting_machine(data, (1,), False, True, 1.0, Stream(seed))[0], rows.shape[1:], None, seed, None
    )
    return model


def _learner_type(device: str | None) -> type[BoltzmannLearner]:
    if device is None:
        return BoltzmannLearner
    from debolt.priors.boltzmann.pytorch.learner import TorchLearner

    return TorchLearner


def _layer_sizes(hidden: Any) -> tuple[int, ...]:
    sizes = np.atleast_1d(hidden).tolist()
    if not sizes:
        raise InputError("hidden must name at least one layer")
    return tuple(positive_integer(size, "a hidden layer's size") for size in sizes)


def _check_size(columns: int, hidden: tuple[int, ...], binary: bool, full: bool) -> None:
    weights = sum(a * b for a, b in zip((columns, *hidden), hidden, strict=False)) + (not binary) * hidden[0] ** 2
    if weights > MOST_WEIGHTS or sum(hidden) > 2**17:
        raise InputError(
            f"that machine is too large: the limits are {MOST_WEIGHTS:,} weights and {2**17:,} hidden units"
        )
    if full and columns > MOST_FULL_COLUMNS:
        raise InputError(
            f"a full covariance is limited to {MOST_FULL_COLUMNS:,} columns, and the data has {columns:,}. "
            "Use a diagonal one, or patches if the rows are pictures."
        )
