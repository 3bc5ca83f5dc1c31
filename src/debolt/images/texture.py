"""Weighing the signs that an image's flattest blocks hold grain, and not an even texture such as rock or fur."""

from typing import NamedTuple, Self

import numpy as np

from debolt.images.spectra import FLATTEST, Blocks, Spectrum

# A logistic regression gave these, on about 60 noisy photographs, 60 with synthetic grain and 150 clean ones, and their
# crops. Cross-validation by scene chose these five signs from 35. Clean images that look grainy counted most.
_INTERCEPT = 3.42
_WEIGHTS = np.array([-9.1, -14.9, 3.9, 2.1, 2.2])
_GREY_COLOURFULNESS = -1.25  # A grey image gets the value that favours neither.
_COLOURFULNESS_RANGE = (-2.5, 0.0)  # Past these, it says more of the file's format than of the noise.
_FLOOR_QUANTILE = 0.2  # Of the blocks at one brightness. Their energies are measured from there.


class Signs(NamedTuple):
    """Five features that tell grain from texture.

    Attributes
    ----------
    coupling : float
        The slope of a block's fine detail on its coarse detail, in logarithms. A texture's bands rise and fall together
        from place to place. Grain is there whatever the scene does, and has 0.
    coherence : float
        How far the flattest blocks' gradients share a direction. Grain has none, and gets about 0.1 by chance.
    steepness : float
        The logarithm of their middle band over their finest.
    softness : float
        By how much the busiest blocks are steeper than typical ones. What blurred the grain blurred the edges too.
    colourfulness : float
        The logarithm of the flattest blocks' coarse variation in colour, over that in brightness. A sensor's colours
        have separate noises, but a texture is mostly light and shade.
    """

    coupling: float
    coherence: float
    steepness: float
    softness: float
    colourfulness: float

    @classmethod
    def of(cls, blocks: Blocks, bins: list[Blocks], spectrum: Spectrum, step: float) -> Self:
        """Measure some blocks, given their bins by brightness, their flattest spectrum and the values' spacing."""
        log_levels = np.log(blocks.energies[0]) / 2
        order = np.argsort(log_levels.sum(axis=1))
        count = int(FLATTEST * len(blocks))
        flattest = order[:count]
        busiest = order[-count:]
        steepnesses = log_levels[:, 2] - log_levels[:, 0]

        colourfulness = _GREY_COLOURFULNESS
        if len(blocks.energies) > 1:
            colour_level = np.sqrt(np.median(blocks.energies[1:, flattest, 3].mean(axis=0)))
            # Rounding and compression hide what is under a step.
            colourfulness = np.clip(np.log((colour_level + step) / spectrum.coarse), *_COLOURFULNESS_RANGE)
        return cls(
            coupling=_coupling(bins),
            coherence=float(np.median(blocks.coherences[flattest])),
            steepness=float(np.log(spectrum.middle / spectrum.finest)),
            softness=float(np.median(steepnesses[busiest]) - np.median(steepnesses)),
            colourfulness=float(colourfulness),
        )

    @property
    def log_odds(self) -> float:
        """The logarithm of the odds of grain against texture."""
        return float(_INTERCEPT + _WEIGHTS @ self)


def _coupling(bins: list[Blocks]) -> float:
    """Regress the fine band on the coarse one. Each brightness has its own floor, since grain follows the light."""
    excesses = []
    for members in bins:
        logs = np.log(members.energies[0])
        excesses.append(logs - np.quantile(logs, _FLOOR_QUANTILE, axis=0))
    _, fine, _, coarse = np.concatenate(excesses).T
    covariance = np.cov(fine, coarse)
    return float(covariance[0, 1] / (covariance[1, 1] + 1e-12))
