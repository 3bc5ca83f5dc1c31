"""A small multilayer perceptron that predicts a value's mean and variance. It is trained in a fraction of a second."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from debolt.runtime.arrays import Array

_HIDDEN_UNITS = 32  # In each of two layers. Twice as many predict pixels no better.
_LEARNING_RATE = 0.01  # It falls to zero in a straight line.
_WARM_UP_STEPS = 20
_MOMENTUM = 0.9  # These two are Adam's.
_SECOND_MOMENTUM = 0.99
_MAX_LOG_VARIANCE = 10  # Targets are standardised, so this is far beyond what they need, either way.
_MAX_SQUARED_SCORE = 100  # It keeps one outlier from deciding a step of the variance.
_VARIANCE_WEIGHT = 0.25  # Of its gradient against the mean's, which matters more.


class Perceptron:
    """Two hidden layers of rectified units, beside a linear regression.

    Parameters
    ----------
    n_features : int
    generator : numpy.random.Generator
        It draws the first weights.
    """

    def __init__(self, n_features: int, generator: np.random.Generator) -> None:
        # Each layer's last row is its bias.
        self._shapes = [(n_features + 1, _HIDDEN_UNITS), (_HIDDEN_UNITS + 1, _HIDDEN_UNITS), (_HIDDEN_UNITS + 1, 2)]
        self._shapes.append((n_features, 2))
        self._ends = np.cumsum([0] + [rows * columns for rows, columns in self._shapes])
        self._parameters = np.zeros(self._ends[-1], np.float32)
        for layer in self._layers(self._parameters)[:2]:
            layer[:-1] = generator.normal(0, 0.7 / np.sqrt(len(layer)), layer[:-1].shape)

    def predict(self, features: Array) -> tuple[Array, Array]:
        """Give the mean and the logarithm of the variance, for each row of features."""
        _, _, mean, log_variance = self._forward(features)
        return mean, log_variance

    def fit(self, batches: Iterable[tuple[Array, Array]], n_steps: int) -> None:
        """Take a step of Adam on each of `n_steps` batches of features and targets."""
        momentum = np.zeros_like(self._parameters)
        mean_square = np.zeros_like(self._parameters)
        for step, (features, targets) in enumerate(batches, start=1):
            gradient = self.gradient(features, targets)
            momentum += (1 - _MOMENTUM) * (gradient - momentum)
            mean_square += (1 - _SECOND_MOMENTUM) * (np.square(gradient) - mean_square)
            rate = _LEARNING_RATE * min(step / _WARM_UP_STEPS, 1) * (1 - (step - 1) / n_steps)
            rate *= (1 - _SECOND_MOMENTUM**step) ** 0.5
            self._parameters -= rate * momentum / (np.sqrt(mean_square) + 1e-8)

    def gradient(self, features: Array, targets: Array) -> Array:
        """Give the gradient of a Gaussian loss, with the mean's part weighted as in β-NLL (Seitzer and others, 2022).

        Its optimum is the target's conditional mean and variance, whatever the shape of its distribution.
        """
        _, second, last, _ = self._layers(self._parameters)
        gradient = np.empty_like(self._parameters)
        first_gradient, second_gradient, last_gradient, linear_gradient = self._layers(gradient)
        first_units, second_units, mean, log_variance = self._forward(features)

        scores = (mean - targets) * np.exp(-log_variance / 2)
        variance_errors = _VARIANCE_WEIGHT * (1 - np.minimum(np.square(scores), _MAX_SQUARED_SCORE))
        errors = np.column_stack([scores, variance_errors]) / len(targets)
        linear_gradient[:] = features.T @ errors
        _set_gradient(last_gradient, second_units, errors)
        errors = errors @ last[:-1].T * (second_units > 0)
        _set_gradient(second_gradient, first_units, errors)
        errors = errors @ second[:-1].T * (first_units > 0)
        _set_gradient(first_gradient, features, errors)
        return gradient

    def _layers(self, flat: Array) -> list[Array]:
        spans = pairwise(self._ends)
        return [flat[start:end].reshape(shape) for (start, end), shape in zip(spans, self._shapes, strict=True)]

    def _forward(self, features: Array) -> tuple[Array, Array, Array, Array]:
        """Give both layers' units, and then what `predict` gives."""
        first, second, last, linear = self._layers(self._parameters)
        first_units = np.maximum(features @ first[:-1] + first[-1], 0)
        second_units = np.maximum(first_units @ second[:-1] + second[-1], 0)
        mean, log_variance = (second_units @ last[:-1] + features @ linear + last[-1]).T
        return first_units, second_units, mean, log_variance.clip(-_MAX_LOG_VARIANCE, _MAX_LOG_VARIANCE)


def _set_gradient(gradient: Array, inputs: Array, errors: Array) -> None:
    gradient[:-1] = inputs.T @ errors
    gradient[-1] = errors.sum(axis=0)
