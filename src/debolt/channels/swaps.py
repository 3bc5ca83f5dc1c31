"""Noises that turn one state of a cell into another, at the rates of a confusion matrix."""

from abc import abstractmethod

import numpy as np
from scipy.special import bdtr, logit, ndtri

from debolt.channels.lookup import Lookup
from debolt.channels.parameters import FALSE_ALARMS
from debolt.core.channel import Losses
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.tilt import Moments
from debolt.runtime.arrays import Array, choose
from debolt.runtime.errors import InputError


class Swaps(Lookup):
    kinds = (Kind.BINARY, Kind.CATEGORICAL)

    @abstractmethod
    def confusion(self, kinds: ColumnKinds) -> Array:
        """P(x | y) as [column, observed state, clean state]. States past a column's last stay as they are."""

    def log_weights(self, kinds: ColumnKinds) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(self.confusion(kinds))

    def draw(self, clean: Array, kinds: ColumnKinds, generator: np.random.Generator) -> Array:
        chances = self.confusion(kinds).mT[np.arange(len(kinds)), np.nan_to_num(clean).astype(int)]
        drawn = choose(chances.reshape(clean.size, -1), 1, generator).reshape(clean.shape)
        return np.where(clean == clean, drawn, clean).astype(clean.dtype)

    def indicators(self, kinds: ColumnKinds) -> Array:
        confusion = self.confusion(kinds)
        if _is_singular(confusion).any():
            raise InputError("this noise can't be inverted: some mixes of the categories are seen alike")
        return np.linalg.inv(confusion).mT

    def losses(self, observed: Array, kinds: ColumnKinds, posterior: Moments) -> Losses:
        """As in Weissman and others' DUDE: from what would have been decided, had the cell been seen otherwise."""
        confusion, cells = self.confusion(kinds), (np.arange(len(kinds)), np.nan_to_num(observed).astype(int))
        size, mean = confusion.shape[1], posterior.mean.clip(1e-12, 1 - 1e-12)
        # A cell that is seen for certain hides what it would have been taken for.
        real = np.arange(size) < kinds.n_categories[:, None]
        hidden = ((confusion == 0) & real[:, None] & real[:, :, None]).any(axis=(1, 2)) | _is_singular(confusion)
        given = np.stack([1 - mean, mean], axis=2) if posterior.probabilities is None else posterior.probabilities
        cavity = given[:, :, :size] / np.maximum(confusion[cells], 1e-300)
        clean = np.linalg.pinv(confusion).mT[cells]  # Its expectation is 1 in the clean state, and 0 in the others.
        after = np.ones(observed.shape)
        for state in range(size):
            decided = (cavity * confusion[:, state]).argmax(axis=2)[:, :, None]
            after -= np.take_along_axis(clean * confusion[:, state], decided, axis=2)[:, :, 0]
        before = 1 - (clean * np.diagonal(confusion, axis1=1, axis2=2)).sum(axis=2)
        wrong = 1 - given.max(axis=2)
        known = (observed == observed) & ~hidden
        return Losses(
            np.where(known, after, np.nan), np.where(known, before, np.nan), np.sqrt(np.abs(wrong * (1 - wrong)))
        )

    def contradiction(self, observed: Array, kinds: ColumnKinds, posterior: Moments | None) -> str | None:
        """However sure a value is, flips make each other one turn up at their own rate."""
        confusion, seen = self.confusion(kinds), observed == observed
        least = confusion.min(
            axis=2, where=np.arange(kinds.max_categories) < kinds.n_categories[:, None, None], initial=1
        )
        counts = np.stack([(observed == state).sum(axis=0) for state in range(kinds.max_categories)], axis=1)
        tails = bdtr(counts, seen.sum(axis=0)[:, None], least)
        if tails.min() < FALSE_ALARMS / kinds.n_categories.sum():
            column, state = np.unravel_index(tails.argmin(), tails.shape)
            share = counts[column, state] / seen[:, column].sum()
            which = state if kinds.max_categories == 2 else "in one category"
            return (
                f"in column {column + 1}, {share:.2%} of the values are {which}, "
                f"where flips alone would give {least[column, state]:.2%}"
            )
        if posterior is None or kinds.max_categories > 2:
            return None
        cavity = logit(posterior.mean.clip(1e-12, 1 - 1e-12)) - self.tilt(observed, kinds).binary.field
        unexpected, rates = (observed == 1) != (cavity > 0), np.where(cavity > 0, least[:, 0], least[:, 1])
        for sure in (seen & (np.abs(cavity) > bar) for bar in (0, 2, 4)):
            # Cells of a row predict each other, so rows are the units.
            excess, expected = np.sum((unexpected - rates) * sure, axis=1), np.sum(rates * sure)
            if excess.sum() < ndtri(FALSE_ALARMS / 3) * np.sqrt(max(excess @ excess, 2 * expected)) - 0.02 * expected:
                return (
                    f"only {unexpected[sure].mean():.2%} of the bits go against the rest of their row, "
                    f"where flips alone would give {rates[sure].mean():.2%}"
                )
        return None


def _is_singular(confusion: Array) -> Array:
    return np.linalg.svd(confusion, compute_uv=False)[:, -1] < 1e-9
