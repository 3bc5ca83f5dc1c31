"""The model of one discrete column: a product of linear models' evidence, which boosted trees correct."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from debolt.priors.stacking.boosting import Pilot
from debolt.priors.stacking.forest import Forest
from debolt.runtime.arrays import Array

_SOFT_LIMIT = 8.0  # nats. A Gaussian's tails overstate evidence, so past this it grows only as its logarithm.
_MAX_ROWS = 2500  # They set a few weights closely enough.
_MAX_NOISY_ROWS = 20_000  # Noisy cells say less each.
_STEPS = 12  # of L-BFGS. The parameters are few and scaled by their curvatures, so it converges quickly.
_SHARE_STEPS = 20  # of EM for the clean shares, which only start that search
_WEIGHT_PENALTY = 0.05  # in nats for a weight of 1. It keeps weights finite where the categories are well apart.
_MIN_NOISY_GAIN = 0.01  # A noisy column has trees for each fold, so less than this isn't worth their time and size.
_DIRECTIONS = 2  # of the blend's probabilities, for the trees to split on


@dataclass(frozen=True, eq=False)
class CategoryModel:
    """A blend of (members, rows, categories) log-likelihood ratios, corrected by trees on the rows' other columns.

    Attributes
    ----------
    weights : array of shape (members,)
    intercepts : array of shape (categories,)
    directions : array of shape (categories, directions)
        The principal axes of the blend's probabilities, which the trees split on.
    final_weights : array of shape (2,)
        Those of the blend's evidence and of the trees' scores.
    final_intercepts : array of shape (categories,)
    forest : Forest or None
        It scores each category or, if there are two, the second.
    """

    weights: Array
    intercepts: Array
    directions: Array
    final_weights: Array
    final_intercepts: Array
    forest: Forest | None = None

    def predict(self, members: Array, table: Array) -> Array:
        """Give each row's (rows, categories) probabilities."""
        evidence = np.tensordot(self.weights, softened(members), 1)
        scores = np.zeros((len(evidence), 1))
        if self.forest is not None:
            features = np.column_stack([table, softmax(self.intercepts + evidence, axis=1) @ self.directions])
            scores = self.forest.predict(features, _n_outputs(evidence))
        return self.probabilities(evidence, scores)

    def probabilities(self, evidence: Array, scores: Array) -> Array:
        """Combine the blend's evidence with the trees' scores."""
        evidence_weight, score_weight = self.final_weights
        logits = self.final_intercepts + evidence_weight * evidence
        return softmax(_corrected(logits, score_weight * scores), axis=1)


class CategoryTask:
    """The training of a `CategoryModel`, from out-of-fold evidence and each cell's (rows, categories) tilt.

    Weights maximise Σ P(category) tilt(category), so they predict the clean categories through their noise. That loss
    is nearly flat wherever a prediction is confident, and trees make little headway on it. So under noise they learn
    the observed categories, from nothing, and are weighed against the blend afterwards.
    """

    def __init__(self, members: Array, tilts: Array) -> None:
        self._tilts = tilts.astype(np.float32)
        self._observed = tilts.argmax(axis=1)
        self._is_noisy = np.count_nonzero(tilts) > len(tilts)
        members = softened(members)
        sample = slice(None, None, math.ceil(len(tilts) / _MAX_ROWS))
        weights, intercepts = _likeliest(members[:, sample], tilts[sample], np.log(self._clean_shares()))
        self._evidence = np.tensordot(weights, members, 1)
        probabilities = softmax(intercepts + self._evidence, axis=1)
        _, axes = np.linalg.eigh(np.cov(probabilities[sample].T))
        self.n_outputs = _n_outputs(probabilities)
        directions = axes[:, -min(_DIRECTIONS, self.n_outputs) :].copy()
        self.features = probabilities @ directions
        self._model = CategoryModel(weights, intercepts, directions, np.ones(2), intercepts)
        self._start = (intercepts + self._evidence).astype(np.float32)
        if self._is_noisy:
            self._start[:] = np.log(np.bincount(self._observed, minlength=len(intercepts)) + 0.5)

    def values(self, scores: Array, rows: Array) -> Array:
        """Give these rows' log losses."""
        probabilities = softmax(_corrected(self._start[rows], scores), axis=1)
        return -np.log(probabilities[np.arange(len(rows)), self._observed[rows]] + 1e-12)

    def derivatives(self, scores: Array) -> tuple[Array, Array]:
        """Give every row's gradient and curvature."""
        # With the categories first, each pass runs along the rows.
        gradient = softmax(np.ascontiguousarray(_corrected(self._start, scores).T), axis=0)
        probabilities = gradient[-self.n_outputs :]
        curvature = probabilities * (1 - probabilities) + 1e-6
        if self.n_outputs > 1:
            curvature *= self.n_outputs / (self.n_outputs - 1)  # All move at once, though only their gaps matter.
        gradient[self._observed, np.arange(len(scores))] -= 1
        return gradient[-self.n_outputs :].T, curvature.T

    def gain(self, pilot: Pilot) -> float:
        """Give the share of the held-out loss that a pilot's trees take off. Under noise that is beyond the blend."""
        if not self._is_noisy:
            return pilot.gain
        no_trees = replace(pilot, rounds=0, scores=np.zeros_like(pilot.scores))
        before = self._held_out_loss(no_trees)
        after = self._held_out_loss(pilot)
        by_chance = (len(self._model.intercepts) + 1) / 2  # the nats that fitting weights to these rows gains
        gain = (before - after - by_chance) / before
        return float(gain) if gain > _MIN_NOISY_GAIN else 0.0

    def result(self, pilot: Pilot) -> tuple[CategoryModel, Array]:
        """Give the model that suits trees with these held-out scores, and each row's likelihood."""
        model = self._model
        if self._is_noisy and pilot.rounds:
            rows = pilot.rows[:: math.ceil(len(pilot.rows) / _MAX_NOISY_ROWS)]
            evidence = self._evidence[rows]
            members = np.array([evidence, _corrected(np.zeros_like(evidence), pilot.scores[rows])])
            weights, intercepts = _likeliest(members, self._tilts[rows], model.intercepts)
            model = replace(model, final_weights=weights, final_intercepts=intercepts)
        return model, np.sum(model.probabilities(self._evidence, pilot.scores) * self._tilts, axis=1)

    def _held_out_loss(self, pilot: Pilot) -> float:
        _, likelihoods = self.result(pilot)
        return -np.log(likelihoods[pilot.rows] + 1e-12).sum()

    def _clean_shares(self) -> Array:
        """Estimate the categories' shares through their noise, with half a row added to each."""
        shares = np.ones(self._tilts.shape[1])
        n_steps = _SHARE_STEPS if self._is_noisy else 1
        for _ in range(n_steps):
            likelihoods = self._tilts @ shares
            expected_counts = shares * ((1 / likelihoods) @ self._tilts)
            shares = expected_counts + 0.5
        return shares / shares.sum()


def observed_probabilities(log_shares: Array, scores: Array) -> Array:
    """Give the (rows, categories) probabilities of a noisy column's observed categories, from its trees' scores."""
    return softmax(_corrected(np.tile(log_shares, (len(scores), 1)), scores), axis=1)


def _n_outputs(logits: Array) -> int:
    n_categories = logits.shape[1]
    return 1 if n_categories == 2 else n_categories


def _corrected(logits: Array, scores: Array) -> Array:
    """Add trees' scores to (rows, categories) logits. A single score goes to the second of two categories."""
    corrected = logits.copy()
    corrected[:, -scores.shape[1] :] += scores
    return corrected


def softened(members: Array) -> Array:
    """Temper the largest of (members, rows, categories) log-likelihood ratios."""
    gaps = members.max(axis=2, keepdims=True) - members
    return -_SOFT_LIMIT * np.log1p(gaps / _SOFT_LIMIT)


def _likeliest(members: Array, tilts: Array, log_shares: Array) -> tuple[Array, Array]:
    """Fit the members' weights, and the intercepts, which have a standard normal prior about the log shares."""
    n_members, n_rows, _ = members.shape
    # Noise and ridges blur evidence. It is brought up to a nat, so that the penalty doesn't keep it blurred.
    gains = 1 / members.std(axis=1).mean(axis=1).clip(1e-3, 1)
    members = np.ascontiguousarray(members.mT * gains[:, None, None], np.float32)
    tilts = np.ascontiguousarray(tilts.T, np.float32)
    # Each parameter is scaled by about its curvature.
    curvatures = np.append(np.full(n_members, n_rows / 4), n_rows * np.exp(log_shares)) + 1
    scales = 1 / np.sqrt(curvatures)

    def loss_and_gradient(scaled: Array) -> tuple[float, Array]:
        weights, shifts = np.split((scaled * scales).astype(np.float32), [n_members])
        logits = np.tensordot(weights, members, 1) + (log_shares + shifts).astype(np.float32)[:, None]
        probabilities = softmax(logits, axis=0) + 1e-12
        joint = probabilities * tilts
        likelihoods = joint.sum(axis=0)
        residuals = probabilities - joint / likelihoods
        penalty = _WEIGHT_PENALTY * weights @ weights + shifts @ shifts / 2
        weight_gradient = np.tensordot(members, residuals, 2) + 2 * _WEIGHT_PENALTY * weights
        gradient = np.append(weight_gradient, residuals.sum(axis=1) + shifts)
        return penalty - np.log(likelihoods, dtype=np.float64).sum(), gradient * scales

    start = np.append(1 / gains / n_members, np.zeros(len(log_shares))) / scales
    bounds = [(0, None)] * n_members + [(None, None)] * len(log_shares)
    result = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": _STEPS})
    weights, shifts = np.split(result.x * scales, [n_members])
    return gains * weights, log_shares + shifts
