"""Finding an image's noise from the image alone.

Its flattest blocks are all but pure noise. Their spectrum gives the noise's correlations, and their energy its level at
each brightness. Noise has about the same energy in every block, and texture hasn't, which tells the two apart.
"""

from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from scipy import fft, ndimage

from debolt.channels import Poisson
from debolt.images.clipping import Clipping
from debolt.images.levels import grid_step, image_noise_level
from debolt.images.noise import ImageNoise, basis_for
from debolt.images.patches import windows
from debolt.runtime.arrays import Array
from debolt.runtime.compilation import SIDE
from debolt.runtime.errors import InputError

_MOST_BLOCKS, _CROP = 60_000, 160
_FLATTEST = 0.2  # of the blocks of each brightness
_FEWEST = 6  # blocks
_FINE = (np.add.outer(np.arange(SIDE), np.arange(SIDE)) >= SIDE - 1).ravel()[1:]
_LENGTHS, _POWERS = np.append(1e-3, np.geomspace(0.35, 5, 20)), np.array([1.0, 1.5, 2.0])
_WHITE_ENOUGH = 0.17  # The correlation of neighbours that a little texture can give to white noise.
_GRAINY = 0.45  # The least correlation of neighbours that a camera's processing leaves.
_FAINT = 0.155  # of the spread of an image's brightness
_LIGHT_RANGE, _COLOUR_RANGE = 6.0, 2.0  # The most by which a developed photograph's variance changes with the light.
_COARSE = 0.85  # A noise whose neighbours are more alike than this reaches past a patch, where it isn't measured.
_MOST_UNDERSTATED = 1.7
_LIKE_NOISE = 2.1  # The most by which noise is more uneven than a Gaussian law has it.
_LEAST_GEARY = 0.7  # Gaussian noise has 0.8, give or take 0.025.
_QUARTILE_STEP = 0.45  # A quarter of the steps between pixels of white noise are under this many standard deviations.
_FEW_PHOTONS = 5
_EVEN_ENOUGH = 1.35  # The ratio of the largest standard deviation to the least that one level may stand for.
_RING = np.kron([[1, 1, 1], [1, 0, 1], [1, 1, 1]], [[1, 0], [0, 0]])[None, :5, :5] / 8
_CROSS = np.kron([[0, -1, 0], [-1, 4, -1], [0, -1, 0]], [[1, 0], [0, 0]])[None, :5, :5] / np.sqrt(20)


@dataclass(frozen=True)
class _Blocks:
    """squares: (planes, blocks, 63) of each block's spectrum, but for its mean. brightness: (blocks,).

    around: the log energy of the blocks about each, which its own noise has no part in.
    coarse: the square of how far its mean is from theirs. quiet: the variance that its smallest steps suggest.
    """

    squares: Array
    brightness: Array
    around: Array
    coarse: Array
    quiet: Array

    def by_brightness(self, most: int) -> list[Array]:
        """Bins of about equal counts, but for the widest, which are cut again."""
        order, count = self.brightness.argsort(), int(np.clip(len(self.brightness) // 120, 1, most))
        widest = np.ptp(self.brightness) * 2 / count + 1e-30
        bins = [
            np.array_split(own, int(min(np.ptp(self.brightness[own]) / widest + 1, len(own) / 40 + 1)))
            for own in np.array_split(order, count)
        ]
        return [own for parts in bins for own in parts]


def found_noise(volume: Array) -> ImageNoise:
    """For a volume of one channel, or of three colours."""
    crops = _crops(volume)
    if _is_drawing(crops):
        return ImageNoise.white(np.zeros((1, 1, 1, volume.shape[3])), "none")
    clipping = Clipping.found_in([crops])
    basis = basis_for(np.ones(volume.shape[3]))
    blocks = _blocks(crops, basis, clipping)
    if len(blocks.brightness) < max(40, 0.1 * crops[..., 0].size / 16):
        return _one_level(volume, crops, None)
    fits = [_correlated(blocks, plane) for plane in range(len(basis))]
    if fits[0].like_noise and max(own.neighbours for own in fits if own.level > fits[0].level / 30) > _WHITE_ENOUGH:
        return _described(basis, [own.at_most(_LIGHT_RANGE if own is fits[0] else _COLOUR_RANGE) for own in fits])
    if fits[0].neighbours > _GRAINY and fits[0].variances.min() < _FAINT**2 * np.var(blocks.brightness):
        # With no flat part, grain can't be told from texture. Taking off as much as the flattest has costs little.
        return replace(
            _described(basis, [own.at_most(_LIGHT_RANGE / 2 if own is fits[0] else _COLOUR_RANGE) for own in fits]),
            is_known=False,
        )
    if len(basis) > 1:
        fine = np.median(_blocks(crops, np.eye(len(basis)), clipping).squares[:, :, _FINE].mean(axis=2), axis=1) + 1e-30
        if fine.max() > _EVEN_ENOUGH**2 * fine.min():
            blocks = _blocks(crops, basis := basis_for(fine), clipping)
    whites = [_white(blocks, plane) for plane in range(len(basis))]
    if len(whites) > 1 and whites[0].variances.min() < _EVEN_ENOUGH * whites[1].variances.max():
        # The channels' noises are then independent, so brightness has what colour has. Any more is texture.
        colour = np.mean([own.variances for own in whites[1:]], axis=0)
        whites[0] = replace(whites[0], variances=np.minimum(whites[0].variances, 1.1 * colour))
    levels = np.concatenate([own.variances for own in whites])
    if levels.max() < _EVEN_ENOUGH**2 * levels.min() and np.allclose(basis @ basis.T, np.eye(len(basis))):
        return _one_level(volume, crops, whites[0].level if not fits[0].like_noise else None)
    return _described(basis, whites)


@dataclass(frozen=True)
class _Fit:
    """A plane's variance at each of these brightnesses, and its correlations along a column and along a line."""

    brightness: Array
    variances: Array
    down: Array
    across: Array
    like_noise: bool = True

    @property
    def level(self) -> float:
        return float(np.median(self.variances))

    def at_most(self, times_its_least: float) -> "_Fit":
        return replace(self, variances=np.minimum(self.variances, times_its_least * self.variances.min()))

    @property
    def neighbours(self) -> float:
        return float(max(self.down[0, 1], self.across[0, 1]))

    @property
    def correlations(self) -> Array | None:
        if self.neighbours <= _WHITE_ENOUGH:
            return None
        values, vectors = np.linalg.eigh(np.kron(self.down, self.across))
        return vectors * np.maximum(values, 0.01) @ vectors.T


def _crops(volume: Array) -> Array:
    """(crops, height, width, channels), spread over a volume that is too large to look at whole."""
    slices, height, width, _ = volume.shape
    if slices * height * width <= 16 * _MOST_BLOCKS:
        return volume
    tall, wide = min(height, _CROP), min(width, _CROP)
    corners = np.argwhere(np.ones((slices, height // tall, width // wide))) * [1, tall, wide]
    picks = np.random.default_rng(0).permutation(corners)[: 16 * _MOST_BLOCKS // (tall * wide)]
    return np.stack([volume[at, top : top + tall, left : left + wide] for at, top, left in picks])


def _is_drawing(crops: Array) -> bool:
    """Whether even near its changes most pixels equal the next, and the changes run on as edges. Rare photons don't."""
    changes, edges, near = np.zeros(3)
    for plane in (brightness := crops.sum(axis=3, dtype=np.float64), brightness.mT):
        signs = np.sign(np.diff(plane, axis=2))
        changes += np.count_nonzero(signs)
        near += np.count_nonzero(ndimage.maximum_filter(signs != 0, (1, SIDE, SIDE)))
        for own in (signs > 0, signs < 0):
            edges += np.count_nonzero(own[:, 1:] & ndimage.maximum_filter(own[:, :-1], (1, 1, 3)))
    return bool(changes < 0.4 * near and edges > 0.65 * changes)


def few_photons(volume: Array) -> Poisson | None:
    """Counts so low that their pile at zero would pass for clipping. Their variance is then their mean."""
    if not (step := grid_step(crops := _crops(volume))):
        return None
    counts = (crops - (offset := float(volume.min()))) / np.float32(step)
    variance = np.mean(np.square(np.diff(counts, axis=2))) / 2
    likely = counts.mean() < _FEW_PHOTONS and counts.max() > 1 and 0.9 < variance / counts.mean() < 1.25
    return Poisson(step, 0, offset) if likely else None


def _blocks(crops: Array, basis: Array, clipping: Clipping | None) -> _Blocks:
    origin = np.median(crops[:, ::4, ::4])
    planes = (crops - origin).astype(np.float32) @ basis.T.astype(np.float32)
    spectra = fft.dctn(np.moveaxis(windows(planes, SIDE)[:, ::4, ::4], -1, 0), axes=(4, 5), norm="ortho")
    spectra = spectra.reshape(*spectra.shape[:4], -1).astype(np.float64)
    squares = np.square(spectra[..., 1:])
    usable = squares[0].sum(axis=-1) > 1e-12 * squares[0].sum(axis=-1).max()  # A border or a mask has no noise.
    squares += 1e-6 * (np.median(squares[0][usable]) if usable.any() else 0) + 1e-30
    energies = np.log(squares.sum(axis=-1))
    around = ndimage.convolve(energies[0] + energies[1:].sum(axis=0) / 4, _RING, mode="mirror")
    # Stars and print have a flat spectrum too, but Geary's ratio shows that their energy is in a few pixels.
    first = windows(planes[..., :1], SIDE)[:, ::4, ::4, ..., 0]
    steps = np.abs([np.diff(first, axis=4), np.diff(first, axis=3).mT]) + grid_step(crops) / 2
    even = usable & (steps.mean(axis=(0, 4, 5)) > _LEAST_GEARY * np.sqrt(np.square(steps).mean(axis=(0, 4, 5))))
    # So is that of dark parts with a few photons, but those are quieter than the rest.
    usable &= even | (energies[0] < (np.median(energies[0][even]) if even.mean() > 0.1 else -np.inf))
    if clipping is not None:
        cut = windows((crops <= clipping.black) | (crops >= clipping.white), SIDE)[:, ::4, ::4]
        usable &= cut.mean(axis=(3, 4, 5)) < 0.1
    coarse = np.square(ndimage.convolve(spectra[0, ..., 0], _CROSS, mode="mirror"))
    brightness = spectra[0, ..., 0][usable] / SIDE + origin * basis[0].sum()
    quiet = np.square(np.quantile(steps, 0.25, axis=(0, 4, 5))[usable] / _QUARTILE_STEP)
    return _Blocks(squares[:, usable], brightness, around[usable], coarse[usable], quiet)


@cache
def _laws() -> tuple[Array, Array]:
    """Correlations exp(−(lag / length)^power) along one axis, and the spectrum of each pair of those with one power."""
    lags, cosines = np.abs(np.subtract.outer(*[np.arange(SIDE)] * 2)), fft.dct(np.eye(SIDE), norm="ortho", axis=0)
    laws = np.exp(-((lags / _LENGTHS[:, None, None]) ** _POWERS[:, None, None, None]))
    spectra = np.einsum("ui,plij,uj->plu", cosines, laws, cosines)
    return laws, (spectra[:, :, None, :, None] * spectra[:, None, :, None, :]).reshape(-1, SIDE**2)[:, 1:] + 1e-3


def _nearest_law(spectrum: Array) -> tuple[Array, Array, Array]:
    """Its spectrum, and its correlations down and across. Detail only adds to a spectrum, so an excess costs little."""
    laws, spectra = _laws()
    gaps, weights = np.log(spectrum / spectra), np.minimum(spectrum / spectrum.max() / 0.03, 1)
    shift = gaps @ weights[:, None] / weights.sum()
    for _ in range(6):
        own = weights / (1 + np.square(np.maximum(gaps - shift, 0) * 4))
        shift = np.sum(gaps * own, axis=1, keepdims=True) / own.sum(axis=1, keepdims=True)
    squares = np.square(4 * (gaps - shift))
    best = int((np.where(gaps > shift, np.log1p(squares), squares) @ weights).argmin())
    power, down, across = np.unravel_index(best, (len(_POWERS), len(_LENGTHS), len(_LENGTHS)))
    return spectra[best], laws[power, down], laws[power, across]


def _level(energies: Array, freedom: float) -> tuple[float, float, Array]:
    """Blocks' mean energy, how much more uneven they are than noise would be, and which of them aren't far too high."""
    spread = np.sqrt(2 / freedom)
    kept = energies <= np.median(energies) * (1 + 3 * spread)
    return energies[kept].mean(), max(np.ptp(np.quantile(np.log(energies), [0.25, 0.75])) / 1.35 / spread, 1), kept


def _flattest(members: Array, scores: Array, share: float) -> Array:
    return members[scores[members].argsort()[: max(int(share * len(members)), 2 * _FEWEST)]]


def _correlated(blocks: _Blocks, plane: int) -> _Fit:
    # Edges that repeat are as even as noise. They stand far above the quietest blocks, though.
    energies, squares = blocks.squares[0].sum(axis=1), blocks.squares[plane]
    usual, bins = np.quantile(energies, 0.1), []
    for own in blocks.by_brightness(8):
        quiet = own[energies[own] <= min(5 * np.quantile(energies[own], 0.1), 5 * _LIGHT_RANGE * usual)]
        if len(quiet) >= _FEWEST:
            bins.append(_flattest(quiet, blocks.around, _FLATTEST * len(own) / len(quiet)))
    bins = bins or [energies.argsort()[: 2 * _FEWEST]]
    shape = np.median(squares[np.concatenate(bins)], axis=0)
    for _ in range(2):
        # Frequencies that hold next to nothing are mostly rounding, which says nothing of the level.
        weights = np.minimum(shape / shape.max() / 0.05, 1)
        each = [
            _level(squares[own] / shape @ weights / weights.sum(), weights.sum() ** 2 / (weights @ weights))
            for own in bins
        ]
        levels, uneven = np.array([own[:2] for own in each]).T
        spectra = [squares[own[kept]].mean(axis=0) / level for own, (level, _, kept) in zip(bins, each, strict=True)]
        shape, down, across = _nearest_law(
            np.average(spectra, 0, 1 / uneven**2 / np.maximum(levels, np.median(levels)))
        )
    brightness = np.array([blocks.brightness[own].mean() for own in bins])
    # Texture goes on growing at scales where noise has levelled off.
    coarse = (
        np.array([np.median(blocks.coarse[own]) for own in bins])
        / 0.455
        / levels
        / (down.sum() * across.sum() / SIDE**2)
    )
    second = min(len(bins) // 4, 1)
    like_noise = np.sort(uneven)[second] * np.sqrt(max(np.sort(coarse)[second], 1)) < _LIKE_NOISE
    # A camera smooths flat parts more than the rest, which makes them uneven too. They then understate the noise.
    levels = _from_below(brightness, levels, uneven) * min(np.sort(uneven)[second] ** 1.5, _MOST_UNDERSTATED)
    trusted = levels[uneven <= max(_LIKE_NOISE, uneven.min())]
    return _Fit(brightness, levels.clip(np.median(levels) / 4, 4 * trusted.max()), down, across, bool(like_noise))


def _white(blocks: _Blocks, plane: int) -> _Fit:
    """White noise in the finest detail is independent of the rest, so choosing blocks by the rest doesn't bias it."""
    squares = blocks.squares[plane]
    fine, rest = squares[:, _FINE].mean(axis=1), blocks.squares[0][:, ~_FINE].sum(axis=1)
    bins = [_flattest(own, rest, 2 * _FLATTEST) for own in blocks.by_brightness(10)]
    levels, uneven = np.array([_level(fine[own], _FINE.sum())[:2] for own in bins]).T
    brightness, trusted = np.array([blocks.brightness[own].mean() for own in bins]), uneven < _LIKE_NOISE
    if plane == 0:  # Close print is as even as noise, but the paper shows between its strokes.
        trusted &= levels < _LIKE_NOISE * np.array([np.median(blocks.quiet[own]) for own in bins])
    if not trusted.any():
        levels[:] = min(np.quantile(fine, 0.05), levels.min())
    elif not trusted.all():
        # Shot noise grows in a straight line, so that is the most that a bin of texture is allowed.
        slope = max(np.polyfit(brightness[trusted], levels[trusted], 1)[0], 0) if trusted.sum() > 2 else 0
        beyond = np.maximum(brightness - brightness[trusted].max(), 0)
        levels = np.minimum(levels, np.interp(brightness, brightness[trusted], levels[trusted]) + slope * beyond)
    for at in reversed(range(len(levels) - 1)):  # No noise falls steeply with the light, as ink on paper does.
        levels[at] = min(levels[at], _LIGHT_RANGE * np.median(levels[at + 1 :]))
    return _Fit(brightness, levels, np.eye(SIDE), np.eye(SIDE))


def _from_below(brightness: Array, levels: Array, uneven: Array) -> Array:
    """With those that stand above a smooth curve brought down to it. A brightness may have no flat block at all."""
    powers = np.vander((brightness - brightness.mean()) / (np.ptp(brightness) + 1e-30), min(3, len(levels) // 3 + 1))
    logs, roots = np.log(levels), 1 / uneven
    for _ in range(5):
        curve = powers @ np.linalg.lstsq(powers * roots[:, None], logs * roots)[0]
        roots = 1 / uneven / np.hypot(1, np.maximum(logs - curve, 0) / 0.15)
    return np.exp(np.minimum(logs, curve + 0.15))


def _one_level(volume: Array, crops: Array, most: float | None) -> ImageNoise:
    """`most` is a variance that it can't pass."""
    square = (1, SIDE, SIDE, 1)
    border = ndimage.maximum_filter(crops, square) == ndimage.minimum_filter(crops, square)
    if (clipping := Clipping.found_in([crops])) is not None:
        border &= (crops > clipping.black) & (crops < clipping.white)
    try:
        sigma = image_noise_level(list(np.where(ndimage.maximum_filter(border, square), np.nan, crops))).sigma
    except InputError:
        sigma = np.inf if most else 0.0
    steps = np.abs(np.diff(crops.astype(np.float32), axis=2))
    by_steps = 1.3 * np.quantile(steps[steps > 0], 0.25) / _QUARTILE_STEP if steps.any() else 0
    sigma = min(sigma, np.sqrt(most or np.inf), by_steps)
    variances = np.full((1, 1, 1, volume.shape[3]), sigma**2)
    return ImageNoise.white(variances, f"white, standard deviation {sigma:.3g}" if sigma else "none").clipped_as(volume)


def _described(basis: Array, fits: list[_Fit]) -> ImageNoise:
    levels = np.array([own.level for own in fits])
    noise = ImageNoise(
        basis, levels[:, None, None, None], [own.correlations for own in fits], "", partial(_curve, fits)
    )
    parts = []
    for name, own in zip((" in brightness", " in colour") if len(fits) > 1 else ("",), fits, strict=False):
        low, high = np.sqrt([own.variances.min(), own.variances.max()])
        size = (
            f"{np.sqrt(own.level):.3g}"
            if high < _EVEN_ENOUGH * low
            else f"{low:.3g} to {high:.3g}, changing with the light"
        )
        grain = "white" if own.correlations is None else f"correlated {own.neighbours:.2f} between neighbours"
        parts.append(f"{grain}{name}, standard deviation {size}")
    return replace(noise, description="; ".join(parts), is_known=max(own.neighbours for own in fits) < _COARSE)


def _curve(fits: list[_Fit], clean: Array) -> Array:
    """Past the brightest bin, a variance that was rising goes on."""
    low, high = float(clean[0].min()), float(clean[0].max())
    grid, picks = (
        np.linspace(low, high, 256),
        ((clean[0] - low) * np.float32(255 / (high - low + 1e-30))).astype(np.uint8),
    )
    curves = []
    for own in fits:
        rise = (own.variances[-1] - own.variances[0]) / (np.ptp(own.brightness) + 1e-30)
        slope = rise if own.variances[-1] == own.variances.max() and own.correlations is None else 0
        curves.append(
            (np.interp(grid, own.brightness, own.variances) + slope * (grid - own.brightness[-1]).clip(0)) / own.level
        )
    return np.array(curves, np.float32)[:, picks]
