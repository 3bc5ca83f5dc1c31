"""Cells of any kind under any noise: a tilt is weakened by hiding cells, and strengthened by revealing them.

The network gives a hidden cell's *cavity*: its distribution given the other cells' tilts. The cavity times the cell's
own tilt is its posterior, and their sum is the likelihood of what was observed there, which is what training raises.
With exact cells that is an order-agnostic autoregressive model (Uria and others, 2014).
"""

import math
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from debolt.core.factors import IMPOSSIBLE
from debolt.core.kinds import ColumnKinds
from debolt.core.moments import Moments
from debolt.core.tilt import Tilt
from debolt.priors.neural.layout import Layout
from debolt.priors.neural.networks import Network
from debolt.priors.neural.outcomes import Outcomes
from debolt.priors.neural.process import Process, normal, uniform
from debolt.priors.neural.windows import in_windows
from debolt.runtime.arrays import Array, to_numpy

MAX_PASSES = 64  # A row with more cells has several hidden in each pass.

_COST_OF_AN_OUTCOME = 800  # Passes over memory take as long as this many multiplications in a matrix product.
_MAX_QUICK_PASSES = 12
_LATTICE_SIDE = 5  # Pixels that are hidden together are this far apart, and so say little of each other.
_MAX_EMBEDDING = 24
_MAX_PIXEL_EMBEDDING = 4
_EMBEDDED_NUMBERS = 2048  # in a whole row. Wide rows get shorter embeddings.
_MIN_HIDDEN_SHARE = 0.04  # of a wide row. Hiding fewer cells would teach too little in a pass.
_CERTAINTY_POWER = 16  # Raised to this, a probability stays large only if it is all but 1.
_LOG_PRECISION_RANGE = 12  # Kernels are at least a hundredth of a standard deviation apart.

# A network that had seen only exact cells would trust noisy ones as much. So one clean row in a few is given a noise.
_NOISY_STRIDE = 4
_MIN_NOISE = 0.02  # Levels run from this to about 1, in standard deviations of a number's normal score.
_MAX_REDRAWN_SHARE = 0.5  # of categories, at the highest level. That flips a quarter of the bits.


class Unmasking(Process):
    """A network that gives each hidden cell's distribution over its column's outcomes.

    A cell's evidence is each outcome's log-likelihood, less the largest. A hidden cell's is zero for all of them.
    """

    passes_a_row = 1
    needs_true_noise = False
    is_possible: Tensor
    is_ordered: Tensor
    scores: Tensor

    def __init__(
        self, layout: Layout, outcomes: Outcomes, kinds: ColumnKinds, width: int, body: nn.Module | None
    ) -> None:
        super().__init__(layout)
        self.outcomes = outcomes
        shares = torch.as_tensor(outcomes.shares, dtype=torch.float32)
        is_ordered = torch.as_tensor(kinds.is_continuous[: layout.n_columns, None])
        ranks = (shares.cumsum(dim=1) - shares / 2).clamp(1e-5, 1 - 1e-5)
        self.register_buffer("is_possible", shares > 0, persistent=False)
        self.register_buffer("is_ordered", is_ordered, persistent=False)
        self.register_buffer("scores", torch.special.ndtri(ranks) * is_ordered, persistent=False)

        n_outcomes = shares.shape[1]
        size = _MAX_PIXEL_EMBEDDING if layout.is_image else _EMBEDDED_NUMBERS // layout.n_columns
        size = min(max(size, 2), n_outcomes, _MAX_EMBEDDING)
        # An ordered column's embeddings start as cosines of its ranks, so that near values start alike.
        cosines = torch.cos(torch.pi * ranks[..., None] * torch.arange(1, size + 1))
        distinct = nn.init.orthogonal_(torch.empty(n_outcomes, size), gain=math.sqrt(n_outcomes / 2))
        self.embeddings = nn.Parameter(torch.where(is_ordered[..., None], cosines, distinct))
        self.biases = nn.Parameter(shares.clamp(min=1e-30).log() + self.scores.square() / 2)
        self.network = Network(layout, size + 2, size + 2, width, body)

    def evidence(self, tilt: Tilt, kinds: ColumnKinds) -> Tensor:
        """Give each outcome's log-likelihood."""
        return self._normalised(self.outcomes.log_weights(tilt, kinds), self.layout.window)[0]

    def multiplications(self) -> float:
        """Count the network's, and allow for the work on each outcome of each cell."""
        n_outcomes = self.layout.n_window_cells * self.scores.shape[1]
        return self.network.multiplications() + _COST_OF_AN_OUTCOME * n_outcomes

    def losses(self, evidence: Tensor, draws: Tensor | None, generator: torch.Generator, mirrored: bool) -> Tensor:
        """Give −log Σ cavity × tilt, averaged over hidden cells. With `draws`, some other cells are shown as drawn."""
        n_cells = self.layout.n_window_cells
        hidden_share, revealed_share = uniform((2, len(evidence), 1), generator)
        if n_cells > MAX_PASSES:  # Denoising hides few cells, and in a wide row most of sampling does too.
            hidden_share = _MIN_HIDDEN_SHARE + (1 - _MIN_HIDDEN_SHARE) * hidden_share**3
        is_hidden = _random_ranks((len(evidence), n_cells), generator) <= hidden_share * n_cells
        is_hidden = is_hidden.view(evidence.shape[:-1])

        inputs = evidence
        if self.has_clean_rows:
            inputs = evidence.clone()
            inputs[::_NOISY_STRIDE] = self._through_noise(evidence[::_NOISY_STRIDE], generator)
        if draws is not None:
            first = len(evidence) - len(draws)
            # Half of these rows have all their other cells revealed, as in sampling.
            is_revealed = uniform((len(draws), n_cells), generator) < 2 * revealed_share[first:]
            revealed = _revealed(evidence[first:], is_revealed.view_as(draws), draws)
            inputs = torch.cat([inputs[:first], revealed])
        logits = self._logits(_hidden(inputs, is_hidden), mirrored)[is_hidden]
        cell_losses = logits.logsumexp(dim=-1) - (logits + evidence[is_hidden]).logsumexp(dim=-1)
        losses = evidence.new_zeros(is_hidden.shape).masked_scatter(is_hidden, cell_losses)
        return losses.flatten(1).sum(dim=1) / is_hidden.flatten(1).sum(dim=1)

    def quick_draws(self, evidence: Tensor, generator: torch.Generator) -> Tensor:
        """Draw each cell's outcome."""
        return self._drawn(evidence, _MAX_QUICK_PASSES, generator)

    def moments(self, tilt: Tilt, kinds: ColumnKinds) -> Moments:
        """Take one pass for the missing cells, and one for each group of noisy cells, with that group hidden."""
        weighed = self.outcomes.weighed(tilt)
        evidence, _ = self._normalised(self.outcomes.log_weights(tilt, kinds, weighed), self.layout.shape)
        is_exact = kinds.interleave({kind: factor.exact for kind, factor in tilt.factors.items()})
        is_noisy = self._is_seen(evidence) & (self.shaped(is_exact, self.layout.shape)[..., 0] == 0)
        log_cavities = self._log_cavities(evidence)
        groups = self._groups()
        for group in groups.unique():
            is_hidden = is_noisy & (groups == group)
            rows = is_hidden.flatten(1).any(dim=1)
            if rows.any():
                inputs = _hidden(evidence[rows], is_hidden[rows])
                log_cavities[is_hidden] = self._log_cavities(inputs)[is_hidden[rows]]
        probabilities = (log_cavities + evidence).softmax(dim=-1).flatten(1, -2)
        return self.outcomes.moments(to_numpy(probabilities), kinds, weighed)

    def draws(self, tilt: Tilt, kinds: ColumnKinds, generator: torch.Generator) -> Array:
        """Reveal each row's cells in a random order."""
        weighed = self.outcomes.weighed(tilt)
        evidence, _ = self._normalised(self.outcomes.log_weights(tilt, kinds, weighed), self.layout.shape)
        picks = to_numpy(self._drawn(evidence, MAX_PASSES, generator).flatten(1))
        seed = torch.randint(2**62, (), generator=generator, device=generator.device)
        return self.outcomes.values(picks, kinds, weighed, np.random.default_rng(int(seed)))

    def log_bounds(self, tilt: Tilt, kinds: ColumnKinds, generator: torch.Generator, effort: float) -> Array:
        """Give the evidence lower bound of a posterior draw, against the prior's revealing in the same order."""
        log_weights = self.outcomes.log_weights(tilt, kinds, self.outcomes.weighed(tilt))
        evidence, largest = self._normalised(log_weights, self.layout.shape)
        bounds = largest.double()
        untilted = _hidden(evidence, torch.ones_like(largest, dtype=torch.bool))
        max_passes = max(round(MAX_PASSES * math.sqrt(effort)), _MAX_QUICK_PASSES)
        for is_due, log_cavities, picks in self._revealing(evidence, max_passes, generator):
            joint = log_cavities + evidence
            log_ratios = self._log_cavities(untilted) - log_cavities
            gains = joint.logsumexp(dim=-1) + (joint.softmax(dim=-1) * log_ratios).sum(dim=-1)
            bounds += gains * is_due
            untilted = _revealed(untilted, is_due, picks)
        return to_numpy(bounds.flatten(1).sum(dim=1)) + tilt.log_constant

    def _through_noise(self, evidence: Tensor, generator: torch.Generator) -> Tensor:
        """Give the evidence of clean rows under a random noise: flips for categories, and Gaussian for numbers."""
        cells = evidence.shape[:-1]
        picks = evidence.masked_fill(~self.is_possible, -torch.inf).argmax(dim=-1, keepdim=True)
        level = _MIN_NOISE + uniform((len(evidence), *[1] * len(cells)), generator)

        n_outcomes = self.is_possible.sum(dim=1, keepdim=True)
        redrawn_share = _MAX_REDRAWN_SHARE * level
        redrawn = (uniform(picks.shape, generator) * n_outcomes).long()
        observed = redrawn.where(uniform(picks.shape, generator) < redrawn_share, picks)
        is_observed = torch.zeros_like(evidence).scatter(-1, observed, 1)
        category_evidence = torch.log(redrawn_share / n_outcomes + (1 - redrawn_share) * is_observed)

        scores = self.scores.expand_as(evidence).gather(-1, picks) + level * normal(picks.shape, generator)
        number_evidence = -((self.scores - scores) / level).square() / 2

        noisy = number_evidence.where(self.is_ordered, category_evidence)
        noisy = noisy - noisy.amax(dim=-1, keepdim=True)
        return noisy * self._is_seen(evidence)[..., None]

    def _is_seen(self, evidence: Tensor) -> Tensor:
        """Mark the cells whose evidence favours some outcomes over others."""
        return (evidence * self.is_possible).any(dim=-1)

    def _normalised(self, log_weights: Array, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        """Give evidence, and each cell's largest log-likelihood."""
        evidence = self.shaped(log_weights, shape).masked_fill(~self.is_possible, -torch.inf)
        largest = evidence.amax(dim=-1, keepdim=True)
        return (evidence - largest).clamp(min=-IMPOSSIBLE), largest[..., 0]

    def _logits(self, evidence: Tensor, mirrored: bool) -> Tensor:
        """Give the cavities' logits for windows: a match with each outcome's embedding, and a Gaussian in its score."""
        uninformed = self.is_possible / self.is_possible.sum(dim=1, keepdim=True)
        weights = evidence.masked_fill(~self.is_possible, -torch.inf).softmax(dim=-1)
        shift = weights - uninformed
        tables = torch.cat([self.embeddings, self.scores[..., None]], dim=-1)
        strength = shift.abs().sum(dim=-1, keepdim=True) / 2
        features = torch.cat([torch.einsum("...co,coe->...ce", shift, tables), strength], dim=-1)
        # A category that is certain says much more than one that is likely, though their weights are close.
        certainty = weights.amax(dim=-1, keepdim=True) ** _CERTAINTY_POWER
        features = features * (1 + certainty * ~self.is_ordered)

        outputs = self.network(features, mirrored)
        query = outputs[..., :-2]
        mean = outputs[..., -2:-1]
        log_precision = outputs[..., -1:]
        precision = torch.exp(_LOG_PRECISION_RANGE * torch.tanh(log_precision / _LOG_PRECISION_RANGE))
        matches = torch.einsum("...ce,coe->...co", query, self.embeddings)
        logits = self.biases + matches - precision / 2 * (self.scores - mean).square()
        return logits.masked_fill(~self.is_possible, -1e9)

    def _log_cavities(self, evidence: Tensor) -> Tensor:
        return in_windows(partial(self._logits, mirrored=False), evidence, self.layout).log_softmax(dim=-1)

    def _groups(self) -> Tensor:
        """Give the pass in which each cell is hidden."""
        places = torch.meshgrid([torch.arange(size, device=self.device) for size in self.layout.shape], indexing="ij")
        if not self.layout.is_image:
            return places[0] % MAX_PASSES
        down, across, channel = places
        # Each channel's lattice is shifted, so that a pixel's channels aren't hidden together.
        lattice_row = (down + 2 * channel) % _LATTICE_SIDE
        lattice_column = (across + channel) % _LATTICE_SIDE
        return lattice_row * _LATTICE_SIDE + lattice_column

    def _revealing(
        self, evidence: Tensor, max_passes: int, generator: torch.Generator
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield each pass's mask of the cells that it draws, the log cavities, and all the outcomes drawn so far.

        The first cells of a row depend most on each other, so the passes start small.
        """
        n_cells = math.prod(evidence.shape[1:-1])
        n_passes = min(n_cells, max_passes)
        ends = [max(done, round(n_cells * (done / n_passes) ** 2)) for done in range(n_passes + 1)]
        if n_passes == n_cells:
            ends = list(range(n_cells + 1))
        ranks = _random_ranks((len(evidence), n_cells), generator).view(evidence.shape[:-1])
        picks = torch.zeros_like(ranks)
        inputs = evidence
        for start, end in pairwise(ends):
            is_due = (ranks >= start) & (ranks < end)
            log_cavities = self._log_cavities(_hidden(inputs, is_due))
            posteriors = (log_cavities[is_due] + evidence[is_due]).softmax(dim=-1)
            picks[is_due] = torch.multinomial(posteriors, 1, generator=generator)[:, 0]
            inputs = _revealed(inputs, is_due, picks)
            yield is_due, log_cavities, picks

    def _drawn(self, evidence: Tensor, max_passes: int, generator: torch.Generator) -> Tensor:
        for _, _, picks in self._revealing(evidence, max_passes, generator):  # noqa: B007 - the last has them all
            pass
        return picks


def _hidden(evidence: Tensor, cells: Tensor) -> Tensor:
    return evidence.masked_fill(cells[..., None], 0)


def _revealed(evidence: Tensor, cells: Tensor, picks: Tensor) -> Tensor:
    """Make these cells certain of the outcomes in `picks`."""
    certain = torch.full_like(evidence, -IMPOSSIBLE).scatter(-1, picks[..., None], 0)
    return certain.where(cells[..., None], evidence)


def _random_ranks(shape: tuple[int, int], generator: torch.Generator) -> Tensor:
    """Give a permutation in each row."""
    return uniform(shape, generator).argsort(dim=1)
