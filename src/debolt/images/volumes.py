"""All that is done to one image or stack: its blanks, its noise, its groups, and the error that is left."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from debolt.channels import Channel
from debolt.channels.gaussian import stein_losses
from debolt.core.kinds import Kind
from debolt.images import impulses, rounds
from debolt.images.contradictions import contradiction
from debolt.images.finding import few_photons, found_noise
from debolt.images.levels import grid_step
from debolt.images.noise import ImageNoise, for_pixels
from debolt.images.overlaps import block_sums
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import Stream
from debolt.selection.remaining_error import RemainingError

_PROBE = 0.1  # of the noise
_PROBED_SHARE, _FEWEST_PROBED, _MOST_PROBED = 1 / 8, 80, 160  # of an image, and the sides of the part that is probed
_PROBE_DOUBT = 0.08  # of the sensitivity, where it is carried over from that part to the rest
_CELLS_A_STRIP = 2**21
_MODEL_DOUBT = 0.25  # of the posterior variance, as an estimate of the error
_ALIKE = 0.15  # How far the channels' detail must agree. That of unrelated ones is near zero.


@dataclass(frozen=True)
class BlockLosses:
    """sums: of blocks' estimated squared errors. cells: that they are of. before: the noise's own, summed.

    doubt: a standard error that the sums share.
    """

    sums: Array
    cells: int
    before: float
    doubt: float


@dataclass(frozen=True)
class Outcome:
    """words: what was found of the noise. level: the one Gaussian level that it has, or zero.

    contradiction: why a noise that was told can't be right, if that is plain.
    """

    mean: Array
    variance: Array
    losses: list[BlockLosses | None]
    words: str = ""
    level: float = 0.0
    contradiction: str | None = None


def denoised(volume: Array, noise: Channel | None, guess: Callable[[Array, float], Array | None]) -> Outcome:
    """With no noise it finds one or, if there are blanks, fills those alone. A NaN noise level makes a blank too.

    guess: gives a first one, if it can, for a volume with no blanks under one Gaussian level.
    """
    channels = volume.shape[3]
    if channels == 3 and (noise is None or not noise.ndim) and _is_grey(volume):
        grey = denoised(volume[..., :1], noise, guess)
        return replace(grey, mean=grey.mean.repeat(3, axis=3), variance=grey.variance.repeat(3, axis=3))
    if channels > 1 and not _are_colours(volume):
        each = [denoised(volume[..., [at]], _of_channel(noise, volume.shape, at), guess) for at in range(channels)]
        mean, variance = (
            np.concatenate(parts, axis=3) for parts in zip(*((own.mean, own.variance) for own in each), strict=True)
        )
        words = ". ".join(f"Channel {at + 1}: {own.words}" for at, own in enumerate(each) if own.words)
        reasons = [f"in channel {at + 1}, {own.contradiction}" for at, own in enumerate(each) if own.contradiction]
        return Outcome(
            mean, variance, [one for own in each for one in own.losses], words, 0, min(reasons, default=None)
        )
    blank = np.isnan(volume) if volume.dtype.kind == "f" else np.broadcast_to(False, volume.shape)
    sought = is_sought(noise) or (noise is None and not blank.any())
    for value in vars(noise).values() if noise and noise.ndim else ():
        blank = blank | np.isnan(for_pixels(value, volume.shape))
    if blank.all():
        raise InputError("every pixel of an image is blank")
    rough = rounds.filled(volume, blank) if blank.any() else volume
    if sought:
        law, blank, rough = _found(rough, blank)
    else:
        law = ImageNoise.told(noise, volume) if noise else ImageNoise.white(np.zeros((1, 1, 1, channels)), "none")
    holes, filling = blank if blank.any() else None, np.zeros(volume.shape, np.float32)
    if holes is not None and (holes.mean() > 0.01 or not law.levels.any()):
        rough, filling = rounds.inpainted(
            rough, holes, replace(law, basis=ImageNoise.white(np.ones((1, 1, 1, channels)), "").basis)
        )
    if not law.levels.any():
        return Outcome(rough + 0.0, filling, [None], law.words * sought)
    effort = rounds.Effort.for_size(volume.size)
    mean, variance = rounds.denoised(rough, law, effort, holes, guess(rough, law.level) if law.level else None)
    against = None if sought else _contradiction(volume, mean, law)
    losses = _losses(rough, blank, mean, variance, law, effort)
    variance = variance if holes is None else variance + filling
    if not law.is_known:
        return Outcome(mean, variance, [None], law.words * sought, 0, against)
    if sought:  # Stein's estimate is off by as much as the noise's variance is, and this by only a share of that.
        sums, total = block_sums(variance), float(variance.sum(dtype=np.float64))
        losses = BlockLosses(sums, variance.size, losses.before / losses.cells * variance.size, _MODEL_DOUBT * total)
    return Outcome(mean, variance, [losses], law.words * sought, law.level * (holes is None), against)


def remaining_error(outcomes: list[Outcome]) -> RemainingError | None:
    parts = [own for outcome in outcomes for own in outcome.losses if own is not None]
    if len(parts) < sum(len(outcome.losses) for outcome in outcomes):
        return None
    cells, before, doubt = (sum(getattr(own, name) for own in parts) for name in ("cells", "before", "doubt"))
    return RemainingError.of(np.concatenate([own.sums for own in parts]), cells, before / cells, Kind.CONTINUOUS, doubt)


def is_sought(noise: Channel | None) -> bool:
    return isinstance(getattr(noise, "sigma", None), str)


def _is_grey(volume: Array) -> bool:
    return all(
        np.array_equal(own[..., 0], own[..., at], equal_nan=True) for own in (volume[:, ::16], volume) for at in (1, 2)
    )


def _are_colours(volume: Array) -> bool:
    """Whether its three channels show the same things. A microscope's needn't, and would then leak into each other."""
    if volume.shape[3] != 3:
        return False
    fine = coarse = volume[:: len(volume) // 4 + 1, :2048, :2048]
    for axis in (1, 2):
        coarse = np.add.reduceat(coarse, np.arange(0, coarse.shape[axis] - 5, 6), axis, np.float32)
    for scale in (coarse[:, :-1, :-1], fine[:, ::6].astype(np.float32)):
        signs = np.sign(np.nan_to_num(np.diff(scale, axis=2))).reshape(-1, 3)  # So that no coloured edge decides.
        if np.sum(signs * np.roll(signs, 1, axis=1)) >= _ALIKE * np.count_nonzero(signs):
            return True
    return False


def _contradiction(volume: Array, mean: Array, noise: ImageNoise) -> str | None:
    """A noise whose level varies is first evened out, about the clean image."""
    if noise.level:
        return contradiction(list(volume), noise.level, False)
    window = np.s_[len(volume) // 2 : len(volume) // 2 + 1, :1024, :1024]
    law, clean = noise.within(window), mean[window]
    spreads = np.sqrt(law.pixel_variances(law.variances(law.planes(clean))))
    if (level := float(np.median(spreads))) < 2 * grid_step(volume[window]):  # So few counts are nothing like Gaussian.
        return None
    return contradiction(list(clean + (volume[window] - clean) * level / spreads), level, False)


def _of_channel(noise: Channel | None, shape: tuple[int, ...], channel: int) -> Channel | None:
    if noise is None or not noise.ndim:
        return noise
    return noise.map_parameters(lambda value: (own := for_pixels(value, shape))[..., min(channel, own.shape[3] - 1)])


def _found(volume: Array, blank: Array) -> tuple[ImageNoise, Array, Array]:
    """The noise, and the blanks and the volume once the pixels that say nothing have joined those."""
    words, counts = "", few_photons(volume)
    if (specks := None if counts else impulses.salt_and_pepper(volume)) is not None:
        volume, words = rounds.filled(volume, blank := blank | specks), f"; {specks.mean():.2%} salt and pepper"
    noise = ImageNoise.told(counts, volume) if counts else found_noise(volume)
    if noise.levels.any() and (hot := impulses.hot_pixels(volume, noise)).any():
        volume, words = rounds.filled(volume, blank := blank | hot), f"{words}; {hot.sum():,} hot or dead pixels"
    clipped = "; clipped at black or white" * (noise.clipping is not None)
    known = noise.is_known and (specks is None or specks.mean() < 0.01)
    return replace(noise, words=noise.words + clipped + words, is_known=known), blank, volume


def _losses(
    observed: Array, blank: Array, mean: Array, variance: Array, noise: ImageNoise, effort: rounds.Effort
) -> BlockLosses:
    """Stein's estimate. It also scales `variance` to match, and takes the bias of clipping off `mean`, in place.

    How the result follows the noise is measured by a nudge, in a typical part. Elsewhere it goes by the variance.
    """
    window = _typical(variance)
    part, law, holes = observed[window], noise.within(window), blank[window]
    whole, filled = part.shape == observed.shape, mean[window] if holes.any() else None
    part = part if filled is None else np.where(holes, filled, part)
    plain, spread = rounds.tile(part, law, effort, holes)
    nudge = _PROBE * law.pixels(law.drawn(law.planes(plain), Stream(0)["probe"].generator())) * ~holes
    followed = np.sum(nudge * (rounds.tile(part + nudge, law, effort, holes)[0] - plain), dtype=np.float64) / _PROBE**2
    variance *= max(followed / np.sum(spread, where=~holes, dtype=np.float64), 0.05)
    sums, before, sensitivity = [], 0.0, 0.0
    for lines in blocks(observed.shape[1], max(_CELLS_A_STRIP // observed[:, 0].size, 32)):
        strip, law = np.s_[:, lines], noise.within(np.s_[:, lines, :])
        levels, seen = law.pixel_variances(law.variances(law.planes(mean[strip]))), ~blank[strip]
        losses = stein_losses(observed[strip], mean[strip], variance[strip], levels)
        if noise.clipping is not None:  # Undoing its bias stretches what error is left.
            mean[strip], stretch = noise.clipping.undone_with_stretch(mean[strip], noise.level)
            losses, variance[strip] = losses * stretch, variance[strip] * stretch
        sums.append(block_sums(losses * seen))
        before += np.sum(levels, where=seen, dtype=np.float64)
        sensitivity += np.sum(variance[strip], where=seen, dtype=np.float64)
    cells = blank.size - int(np.count_nonzero(blank))
    doubt = sensitivity * _PROBE_DOUBT * (1 if whole else 2)
    return BlockLosses(np.concatenate(sums), cells, float(before), float(doubt))


def _typical(variance: Array) -> tuple[slice, slice, slice]:
    """A window whose mean is nearest to that of the whole."""
    slices, height, width, _ = variance.shape
    deep = min(slices, 3)
    side = int(np.clip(np.sqrt(_PROBED_SHARE * slices * height * width / deep), _FEWEST_PROBED, _MOST_PROBED))
    sizes, coarse = np.array([deep, min(side, height), min(side, width)]), variance[:, ::8, ::8].mean(axis=3)
    means = ndimage.uniform_filter(coarse, (steps := np.maximum(sizes // [1, 8, 8], 1)), origin=-(steps // 2))
    means = means[: slices - deep + 1, : (height - sizes[1]) // 8 + 1, : (width - sizes[2]) // 8 + 1]
    corner = np.unravel_index(np.abs(means - coarse.mean()).argmin(), means.shape) * np.array([1, 8, 8])
    return tuple(slice(int(at), int(at + size)) for at, size in zip(corner, sizes, strict=True))  # type: ignore[return-value]
