"""Estimating an image's noise from the image alone.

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
from debolt.images.noise import ImageNoise, basis_for, is_orthonormal
from debolt.images.patches import windows
from debolt.runtime.arrays import Array
from debolt.runtime.compilation import SIDE
from debolt.runtime.errors import InputError

_MAX_BLOCKS = 60_000  # It bounds the time that an estimate takes.
_CROP = 160  # The side of the crops that stand for a larger volume.
_FLATTEST = 0.2  # of the blocks of each brightness
_MIN_BLOCKS = 6  # in a bin of brightness
_FINE = (np.add.outer(np.arange(SIDE), np.arange(SIDE)) >= SIDE - 1).ravel()[1:]
_LENGTHS = np.append(1e-3, np.geomspace(0.35, 5, 20))  # Of the correlations that are tried, in pixels.
_POWERS = np.array([1.0, 1.5, 2.0])
_WHITE_ENOUGH = 0.17  # The correlation of neighbours that a little texture can give to white noise.
_GRAINY = 0.45  # The least correlation of neighbours that a camera's processing leaves.
_FAINT = 0.155  # of the standard deviation of an image's brightness
_LIGHT_RANGE = 6.0  # The most by which a developed photograph's variance changes with the light.
_COLOUR_RANGE = 2.0  # The same, for its colour planes.
_COARSE = 0.85  # A noise whose neighbours are more alike than this reaches past a patch, where it isn't measured.
_MAX_UNDERSTATED = 1.7
_LIKE_NOISE = 2.1  # The most by which noise is more uneven than a Gaussian distribution has it.
_MIN_GEARY = 0.7  # Gaussian noise has 0.8, give or take 0.025.
_QUARTILE_STEP = 0.45  # A quarter of the steps between pixels of white noise are under this many standard deviations.
_FEW_PHOTONS = 5  # Below this mean count, the pile at zero would pass for clipping.
_EVEN_ENOUGH = 1.35  # The ratio of the largest standard deviation to the least that one level may stand for.
_RING = np.kron([[1, 1, 1], [1, 0, 1], [1, 1, 1]], [[1, 0], [0, 0]])[None, :5, :5] / 8
_CROSS = np.kron([[0, -1, 0], [-1, 4, -1], [0, -1, 0]], [[1, 0], [0, 0]])[None, :5, :5] / np.sqrt(20)


@dataclass(frozen=True)
class _Blocks:
    """The statistics of an image's 8×8 blocks.

    Attributes
    ----------
    squares : array of shape (planes, blocks, 63)
        The squares of each block's spectrum, but for its mean.
    brightness : array of shape (blocks,)
    around : array of shape (blocks,)
        The log energy of the blocks about each, which its own noise has no part in.
    coarse : array of shape (blocks,)
        The square of how far its mean is from theirs.
    quiet : array of shape (blocks,)
        The variance that its smallest steps suggest.
    """

    squares: Array
    brightness: Array
    around: Array
    coarse: Array
    quiet: Array

    def by_brightness(self, max_bins: int) -> list[Array]:
        """Sort the blocks into bins of about equal counts, but for the widest, which are cut again."""
        order = self.brightness.argsort()
        count = int(np.clip(len(self.brightness) // 120, 1, max_bins))
        widest = np.ptp(self.brightness) * 2 / count + 1e-30
        bins = []
        for members in np.array_split(order, count):
            n_parts = int(min(np.ptp(self.brightness[members]) / widest + 1, len(members) / 40 + 1))
            bins += np.array_split(members, n_parts)
        return bins


def found_noise(volume: Array) -> ImageNoise:
    """Estimate the noise of a volume of one channel, or of three colours."""
    crops = _crops(volume)
    if _is_drawing(crops):
        return ImageNoise.none(volume.shape[3])
    clipping = Clipping.found_in([crops])
    basis = basis_for(np.ones(volume.shape[3]))
    blocks = _blocks(crops, basis, clipping)
    if len(blocks.brightness) < max(40, 0.1 * crops[..., 0].size / 16):
        return _one_level(volume, crops, None)
    fits = [_correlated(blocks, plane) for plane in range(len(basis))]
    if fits[0].like_noise and max(fit.neighbours for fit in fits if fit.level > fits[0].level / 30) > _WHITE_ENOUGH:
        return _described(basis, _capped(fits, _LIGHT_RANGE))
    if fits[0].neighbours > _GRAINY and fits[0].variances.min() < _FAINT**2 * np.var(blocks.brightness):
        # With no flat part, grain can't be told from texture. Taking off as much as the flattest has costs little.
        return replace(_described(basis, _capped(fits, _LIGHT_RANGE / 2)), is_known=False)
    if len(basis) > 1:
        fine = np.median(_blocks(crops, np.eye(len(basis)), clipping).squares[:, :, _FINE].mean(axis=2), axis=1) + 1e-30
        if fine.max() > _EVEN_ENOUGH**2 * fine.min():
            basis = basis_for(fine)
            blocks = _blocks(crops, basis, clipping)
    whites = [_white(blocks, plane) for plane in range(len(basis))]
    if len(whites) > 1 and whites[0].variances.min() < _EVEN_ENOUGH * whites[1].variances.max():
        # The channels' noises are then independent, so brightness has what colour has. Any more is texture.
        colour = np.mean([fit.variances for fit in whites[1:]], axis=0)
        whites[0] = replace(whites[0], variances=np.minimum(whites[0].variances, 1.1 * colour))
    levels = np.concatenate([fit.variances for fit in whites])
    if levels.max() < _EVEN_ENOUGH**2 * levels.min() and is_orthonormal(basis):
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
        """Its typical variance."""
        return float(np.median(self.variances))

    def at_most(self, times_its_least: float) -> "_Fit":
        """Cap its variances at a multiple of the least."""
        return replace(self, variances=np.minimum(self.variances, times_its_least * self.variances.min()))

    @property
    def neighbours(self) -> float:
        """The correlation of neighbouring pixels, along the axis where it is greater."""
        return float(max(self.down[0, 1], self.across[0, 1]))

    @property
    def correlations(self) -> Array | None:
        """Its correlations within a patch, or None if it is about white."""
        if self.neighbours <= _WHITE_ENOUGH:
            return None
        values, vectors = np.linalg.eigh(np.kron(self.down, self.across))
        return vectors * np.maximum(values, 0.01) @ vectors.T


def _capped(fits: list[_Fit], light_range: float) -> list[_Fit]:
    """Limit how far each plane's variance changes with the light."""
    brightness, *colours = fits
    return [brightness.at_most(light_range), *(fit.at_most(_COLOUR_RANGE) for fit in colours)]


def _crops(volume: Array) -> Array:
    """Give (crops, height, width, channels), spread over a volume that is too large to look at whole."""
    slices, height, width, _ = volume.shape
    if slices * height * width <= 16 * _MAX_BLOCKS:
        return volume
    tall = min(height, _CROP)
    wide = min(width, _CROP)
    corners = np.argwhere(np.ones((slices, height // tall, width // wide))) * [1, tall, wide]
    picks = np.random.default_rng(0).permutation(corners)[: 16 * _MAX_BLOCKS // (tall * wide)]
    return np.stack([volume[index, top : top + tall, left : left + wide] for index, top, left in picks])


def _is_drawing(crops: Array) -> bool:
    """Tell whether most pixels equal the next even near changes, and those run on as edges. Rare photons don't."""
    changes, edges, near = np.zeros(3)
    brightness = crops.sum(axis=3, dtype=np.float64)
    for plane in (brightness, brightness.mT):
        signs = np.sign(np.diff(plane, axis=2))
        changes += np.count_nonzero(signs)
        near += np.count_nonzero(ndimage.maximum_filter(signs != 0, (1, SIDE, SIDE)))
        for is_step in (signs > 0, signs < 0):
            edges += np.count_nonzero(is_step[:, 1:] & ndimage.maximum_filter(is_step[:, :-1], (1, 1, 3)))
    return bool(changes < 0.4 * near and edges > 0.65 * changes)


def few_photons(volume: Array) -> Poisson | None:
    """Detect counts so low that their pile at zero would pass for clipping. Their variance is then their mean."""
    crops = _crops(volume)
    step = grid_step(crops)
    if not step:
        return None
    offset = float(volume.min())
    counts = (crops - offset) / np.float32(step)
    variance = np.mean(np.square(np.diff(counts, axis=2))) / 2
    likely = counts.mean() < _FEW_PHOTONS and counts.max() > 1 and 0.9 < variance / counts.mean() < 1.25
    return Poisson(step, 0, offset) if likely else None


def _blocks(crops: Array, basis: Array, clipping: Clipping | None) -> _Blocks:
    """Measure the blocks that can show the noise."""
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
    even = usable & (steps.mean(axis=(0, 4, 5)) > _MIN_GEARY * np.sqrt(np.square(steps).mean(axis=(0, 4, 5))))
    # So is that of dark parts with a few photons, but those are quieter than the rest.
    usable &= even | (energies[0] < (np.median(energies[0][even]) if even.mean() > 0.1 else -np.inf))
    if clipping is not None:
        cut = windows(clipping.is_clipped(crops), SIDE)[:, ::4, ::4]
        usable &= cut.mean(axis=(3, 4, 5)) < 0.1
    coarse = np.square(ndimage.convolve(spectra[0, ..., 0], _CROSS, mode="mirror"))
    brightness = spectra[0, ..., 0][usable] / SIDE + origin * basis[0].sum()
    quiet = np.square(np.quantile(steps, 0.25, axis=(0, 4, 5))[usable] / _QUARTILE_STEP)
    return _Blocks(squares[:, usable], brightness, around[usable], coarse[usable], quiet)


@cache
def _laws() -> tuple[Array, Array]:
    """Give correlations exp(−(lag / length)^power) along one axis, and the spectrum of each pair with one power."""
    lags = np.abs(np.subtract.outer(np.arange(SIDE), np.arange(SIDE)))
    cosines = fft.dct(np.eye(SIDE), norm="ortho", axis=0)
    laws = np.exp(-((lags / _LENGTHS[:, None, None]) ** _POWERS[:, None, None, None]))
    spectra = np.einsum("ui,plij,uj->plu", cosines, laws, cosines)
    return laws, (spectra[:, :, None, :, None] * spectra[:, None, :, None, :]).reshape(-1, SIDE**2)[:, 1:] + 1e-3


def _nearest_law(spectrum: Array) -> tuple[Array, Array, Array]:
    """Give the nearest of `_laws`: its spectrum, and its correlations down and across.

    Detail only adds to a spectrum, so an excess costs little.
    """
    laws, spectra = _laws()
    gaps = np.log(spectrum / spectra)
    weights = np.minimum(spectrum / spectrum.max() / 0.03, 1)
    shift = gaps @ weights[:, None] / weights.sum()
    for _ in range(6):
        robust_weights = weights / (1 + np.square(np.maximum(gaps - shift, 0) * 4))
        shift = np.sum(gaps * robust_weights, axis=1, keepdims=True) / robust_weights.sum(axis=1, keepdims=True)
    squares = np.square(4 * (gaps - shift))
    best = int((np.where(gaps > shift, np.log1p(squares), squares) @ weights).argmin())
    power, down, across = np.unravel_index(best, (len(_POWERS), len(_LENGTHS), len(_LENGTHS)))
    return spectra[best], laws[power, down], laws[power, across]


def _level(energies: Array, freedom: float) -> tuple[float, float, Array]:
    """Give blocks' mean energy, how much more uneven they are than noise would be, and which aren't far too high."""
    relative_std = np.sqrt(2 / freedom)
    kept = energies <= np.median(energies) * (1 + 3 * relative_std)
    log_std = np.ptp(np.quantile(np.log(energies), [0.25, 0.75])) / 1.35
    return energies[kept].mean(), max(log_std / relative_std, 1), kept


def _flattest(members: Array, scores: Array, share: float) -> Array:
    """Give the share of these blocks that score lowest."""
    return members[scores[members].argsort()[: max(int(share * len(members)), 2 * _MIN_BLOCKS)]]


def _correlated(blocks: _Blocks, plane: int) -> _Fit:
    """Fit correlated noise to one plane's flattest blocks."""
    # Edges that repeat are as even as noise. They stand far above the quietest blocks, though.
    energies = blocks.squares[0].sum(axis=1)
    squares = blocks.squares[plane]
    usual = np.quantile(energies, 0.1)
    bins = []
    for members in blocks.by_brightness(8):
        quiet = members[energies[members] <= min(5 * np.quantile(energies[members], 0.1), 5 * _LIGHT_RANGE * usual)]
        if len(quiet) >= _MIN_BLOCKS:
            bins.append(_flattest(quiet, blocks.around, _FLATTEST * len(members) / len(quiet)))
    if not bins:
        bins = [energies.argsort()[: 2 * _MIN_BLOCKS]]
    shape = np.median(squares[np.concatenate(bins)], axis=0)
    for _ in range(2):
        # Frequencies that hold next to nothing are mostly rounding, which says nothing of the level.
        weights = np.minimum(shape / shape.max() / 0.05, 1)
        freedom = weights.sum() ** 2 / (weights @ weights)
        by_bin = [_level(squares[members] / shape @ weights / weights.sum(), freedom) for members in bins]
        levels, uneven = np.array([result[:2] for result in by_bin]).T
        spectra = []
        for members, (level, _, kept) in zip(bins, by_bin, strict=True):
            spectra.append(squares[members[kept]].mean(axis=0) / level)
        shape, down, across = _nearest_law(
            np.average(spectra, 0, 1 / uneven**2 / np.maximum(levels, np.median(levels)))
        )
    brightness = np.array([blocks.brightness[members].mean() for members in bins])
    # Texture goes on growing at scales where noise has levelled off.
    coarse = (
        np.array([np.median(blocks.coarse[members]) for members in bins])
        / 0.455
        / levels
        / (down.sum() * across.sum() / SIDE**2)
    )
    second = min(len(bins) // 4, 1)
    like_noise = np.sort(uneven)[second] * np.sqrt(max(np.sort(coarse)[second], 1)) < _LIKE_NOISE
    # A camera smooths flat parts more than the rest, which makes them uneven too. They then understate the noise.
    levels = _from_below(brightness, levels, uneven) * min(np.sort(uneven)[second] ** 1.5, _MAX_UNDERSTATED)
    trusted = levels[uneven <= max(_LIKE_NOISE, uneven.min())]
    return _Fit(brightness, levels.clip(np.median(levels) / 4, 4 * trusted.max()), down, across, bool(like_noise))


def _white(blocks: _Blocks, plane: int) -> _Fit:
    """Fit white noise to one plane's finest detail.

    Its noise there is independent of the rest, so choosing blocks by the rest doesn't bias it.
    """
    squares = blocks.squares[plane]
    fine = squares[:, _FINE].mean(axis=1)
    rest = blocks.squares[0][:, ~_FINE].sum(axis=1)
    bins = [_flattest(members, rest, 2 * _FLATTEST) for members in blocks.by_brightness(10)]
    levels, uneven = np.array([_level(fine[members], _FINE.sum())[:2] for members in bins]).T
    brightness = np.array([blocks.brightness[members].mean() for members in bins])
    trusted = uneven < _LIKE_NOISE
    if plane == 0:  # Close print is as even as noise, but the paper shows between its strokes.
        trusted &= levels < _LIKE_NOISE * np.array([np.median(blocks.quiet[members]) for members in bins])
    if not trusted.any():
        levels[:] = min(np.quantile(fine, 0.05), levels.min())
    elif not trusted.all():
        # Shot noise grows in a straight line, so that is the most that a bin of texture is allowed.
        slope = max(np.polyfit(brightness[trusted], levels[trusted], 1)[0], 0) if trusted.sum() > 2 else 0
        beyond = np.maximum(brightness - brightness[trusted].max(), 0)
        levels = np.minimum(levels, np.interp(brightness, brightness[trusted], levels[trusted]) + slope * beyond)
    for index in reversed(range(len(levels) - 1)):  # No noise falls steeply with the light, as ink on paper does.
        levels[index] = min(levels[index], _LIGHT_RANGE * np.median(levels[index + 1 :]))
    return _Fit(brightness, levels, np.eye(SIDE), np.eye(SIDE))


def _from_below(brightness: Array, levels: Array, uneven: Array) -> Array:
    """Bring levels that stand above a smooth curve down to it. A brightness may have no flat block at all."""
    powers = np.vander((brightness - brightness.mean()) / (np.ptp(brightness) + 1e-30), min(3, len(levels) // 3 + 1))
    logs = np.log(levels)
    roots = 1 / uneven
    for _ in range(5):
        curve = powers @ np.linalg.lstsq(powers * roots[:, None], logs * roots)[0]
        roots = 1 / uneven / np.hypot(1, np.maximum(logs - curve, 0) / 0.15)
    return np.exp(np.minimum(logs, curve + 0.15))


def _one_level(volume: Array, crops: Array, max_variance: float | None) -> ImageNoise:
    """Estimate white noise that has one level everywhere."""
    square = (1, SIDE, SIDE, 1)
    border = ndimage.maximum_filter(crops, square) == ndimage.minimum_filter(crops, square)
    clipping = Clipping.found_in([crops])
    if clipping is not None:
        border &= (crops > clipping.black) & (crops < clipping.white)
    try:
        sigma = image_noise_level(list(np.where(ndimage.maximum_filter(border, square), np.nan, crops))).sigma
    except InputError:
        sigma = np.inf if max_variance else 0.0
    steps = np.abs(np.diff(crops.astype(np.float32), axis=2))
    by_steps = 1.3 * np.quantile(steps[steps > 0], 0.25) / _QUARTILE_STEP if steps.any() else 0
    sigma = min(sigma, np.sqrt(max_variance or np.inf), by_steps)
    variances = np.full((1, 1, 1, volume.shape[3]), sigma**2)
    return ImageNoise.white(variances, f"white, standard deviation {sigma:.3g}" if sigma else "none").clipped_as(volume)


def _described(basis: Array, fits: list[_Fit]) -> ImageNoise:
    """Make a noise of the planes' fits, and say in words what it is."""
    levels = np.array([fit.level for fit in fits])
    correlations = [fit.correlations for fit in fits]
    noise = ImageNoise(basis, levels[:, None, None, None], correlations, "", partial(_curve, fits))
    parts = []
    for name, fit in zip((" in brightness", " in colour") if len(fits) > 1 else ("",), fits, strict=False):
        low, high = np.sqrt([fit.variances.min(), fit.variances.max()])
        size = (
            f"{np.sqrt(fit.level):.3g}"
            if high < _EVEN_ENOUGH * low
            else f"{low:.3g} to {high:.3g}, changing with the light"
        )
        grain = "white" if fit.correlations is None else f"correlated {fit.neighbours:.2f} between neighbours"
        parts.append(f"{grain}{name}, standard deviation {size}")
    return replace(noise, description="; ".join(parts), is_known=max(fit.neighbours for fit in fits) < _COARSE)


def _curve(fits: list[_Fit], clean: Array) -> Array:
    """Give each plane's variance over its typical one. Past the brightest bin, a variance that was rising goes on."""
    low = float(clean[0].min())
    high = float(clean[0].max())
    grid = np.linspace(low, high, 256)
    picks = ((clean[0] - low) * np.float32(255 / (high - low + 1e-30))).astype(np.uint8)
    curves = []
    for fit in fits:
        rise = (fit.variances[-1] - fit.variances[0]) / (np.ptp(fit.brightness) + 1e-30)
        slope = rise if fit.variances[-1] == fit.variances.max() and fit.correlations is None else 0
        curves.append(
            (np.interp(grid, fit.brightness, fit.variances) + slope * (grid - fit.brightness[-1]).clip(0)) / fit.level
        )
    return np.array(curves, np.float32)[:, picks]
