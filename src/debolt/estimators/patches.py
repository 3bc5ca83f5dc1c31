"""Denoising pictures of any size: learn a prior on patches, and average where they overlap."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from debolt import parallel, progress
from debolt.arrays import Array, blocks
from debolt.channels import Channel, Flip, Gaussian, Observations
from debolt.channels.clipping import Clipping
from debolt.errors import InputError
from debolt.estimators import storage
from debolt.estimators.base import OWN_NOISE, is_auto, positive_integer, seed_from
from debolt.estimators.mixture import Mixture, converged, grown
from debolt.estimators.patch_rows import PatchPool, as_pictures, overlaid, tiles, windows
from debolt.estimators.risk import RemainingError, bit_losses, squared_losses
from debolt.estimators.rows import read_rows
from debolt.randomness import Stream

_TRAINING_PATCHES = 260_000
_CELLS_A_TILE = 2**21
_SELF_TAUGHT_CELLS = 1_600_000  # In more than this, no pixel's noise moves the prior enough to matter.
_LAST_EPOCHS = 4
_BLOCK = 32


@dataclass(frozen=True)
class Denoised:
    """A picture's posterior mean (for bits, P(1)) and variance, in the shape that it came in."""

    mean: Array
    variance: Array


class PatchDenoiser(BaseEstimator):
    """Pictures are a list of (height, width) or (height, width, channels) arrays, or an array of them.

    Values piled up at the darkest or lightest are taken to be clipped, and the bias from that is undone.

    Parameters
    ----------
    noise : Flip or Gaussian with one level, or None
    patch : int or "auto"
        The patches' side. "auto" goes by the colours, and by how far the noise drowns the detail.
    prior : an estimator, or None for a `Mixture` sized by the number of pixels
    random_state, n_jobs, verbose
        As for `BoltzmannMachine`.

    Attributes
    ----------
    model_ : the estimator fitted to patches, whose rows are (patch, patch, channels).
    remaining_error_ : the estimate for the pictures last denoised, or None.
    """

    def __init__(
        self,
        noise: Channel | None = None,
        patch: Any = "auto",
        prior: Any = None,
        *,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.noise = noise
        self.patch = patch
        self.prior = prior
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @classmethod
    def around(cls, model: Any) -> Self:
        """From an estimator that is already fitted to patches."""
        denoiser = cls(model.noise_, model.row_shape_[0], random_state=model.random_state, n_jobs=model.n_jobs)
        denoiser.model_ = model
        return denoiser

    def fit(self, X: Any, y: Any = None) -> Self:
        self._fit(as_pictures(X), probing=False)
        return self

    def denoise(self, X: Any, noise: Any = OWN_NOISE) -> Any:
        """The best guess at each clean picture, as a list or an array like `X`."""
        return self._best_guesses(X, self.posterior(X, noise))

    def fit_denoise(self, X: Any) -> Any:
        """As `fit` then `denoise`, with a `remaining_error_` that allows for having learnt from the same noise."""
        return self._best_guesses(X, self.fit_posterior(X))

    def posterior(self, X: Any, noise: Any = OWN_NOISE) -> list[Denoised]:
        check_is_fitted(self)
        return self._posterior(X, self.model_.noise_ if noise is OWN_NOISE else noise, None)

    def fit_posterior(self, X: Any) -> list[Denoised]:
        return self._posterior(X, self.noise, self._fit(as_pictures(X), probing=True))

    def save(self, path: str | Path) -> None:
        check_is_fitted(self)
        storage.save(self.model_, Path(path), patches=True)

    def _best_guesses(self, X: Any, results: list[Denoised]) -> Any:
        binary = self.model_.prior_.binary
        guesses = [(result.mean > 0.5).astype(np.uint8) if binary else result.mean for result in results]
        return np.stack(guesses) if isinstance(X, np.ndarray) else guesses

    def _fit(self, pictures: list[Array], probing: bool) -> tuple[list[Array], Any] | None:
        """With `probing`, also gives random probes, and the prior learnt once the pictures are nudged along them."""
        _check_noise(self.noise)
        side = patch_side(pictures, self.noise) if is_auto(self.patch) else positive_integer(self.patch, "patch")
        channels = min(picture.shape[2] for picture in pictures)
        check_pictures(pictures, side, channels)
        pictures = _planes(pictures, channels)
        seed = seed_from(self.random_state)
        pool, stream = PatchPool(pictures, side), Stream(seed)
        rows = pool.draw(min(_TRAINING_PATCHES, 2**26 // (side**2 * channels)), stream["patches"])
        model = Mixture() if self.prior is None else clone(self.prior)
        self.model_ = model.set_params(noise=self.noise, random_state=seed, n_jobs=self.n_jobs, verbose=self.verbose)
        if not isinstance(model, Mixture):
            model.fit(rows.reshape(-1, side, side, channels))
            return None
        channel = model._training_channel(read_rows(rows), None)
        data, everything = Observations(rows, channel), np.arange(len(rows))
        components = _components(len(pool), channel.binary) if is_auto(model.n_components) else model.n_components
        with model._working():
            nearly = grown(data, channel.binary, positive_integer(components, "n_components"), stream)

            def finished(data: Observations) -> Any:
                return converged(nearly, data, everything, components, stream, 0, _LAST_EPOCHS)

            model._adopt(finished(data), (side, side, channels), None, seed, channel)
            if (
                not probing
                or not isinstance(model.noise_, Gaussian)
                or sum(p.size for p in pictures) > _SELF_TAUGHT_CELLS
            ):
                return None
            generator, step = stream["probe"].generator(), np.float32(0.2 * model.noise_.sigma)
            probes = [step * generator.standard_normal(picture.shape, np.float32) for picture in pictures]
            nudged = rows + PatchPool(probes, side).draw(len(rows), stream["patches"])
            return probes, finished(Observations(nudged, channel))

    def _posterior(self, X: Any, noise: Any, probed: tuple[list[Array], Any] | None) -> list[Denoised]:
        pictures, model = as_pictures(X), self.model_
        side, _, channels = model.row_shape_
        _check_noise(noise)
        check_pictures(pictures, side, channels)
        plane_counts = [picture.shape[2] // channels for picture in pictures]
        pictures = _planes(pictures, channels)
        channel = model._observations(model._read(np.zeros((1, model.n_features_in_))), noise, None).channel
        for picture in pictures if channel.binary else ():
            channel.check(picture.reshape(len(picture), -1))
        noisy = isinstance(channel, Gaussian) and channel.sigma > 0
        clipping = Clipping.found_in(pictures) if noisy else None
        results: list[Any] = [None] * len(pictures)
        losses, before = [], []
        with parallel.threads(self.n_jobs), progress.shown(self.verbose):
            for members in _same_sizes(pictures):
                stack = np.stack([pictures[member] for member in members])
                mean, variance = _averaged(model._prior, channel, stack, side, model._stream)
                learnt: Any = 0.0
                if probed is not None:
                    moved = _averaged(probed[1], channel, stack, side, model._stream)[0] - mean
                    learnt = moved * np.stack([probed[0][member] for member in members]) / 0.2**2
                for lines in blocks(stack.shape[1], _CELLS_A_TILE // stack[:, 0].size):
                    strip = np.s_[:, lines]
                    sensitivity = variance[strip] + (learnt if probed is None else learnt[strip])
                    mean[strip], variance[strip], loss, noise_loss = _finished(
                        stack[strip], mean[strip], variance[strip], sensitivity, channel, clipping
                    )
                    losses.append(_block_sums(np.nan_to_num(loss)))
                    before.append((np.nansum(noise_loss), np.count_nonzero(~np.isnan(loss))))
                for member, own_mean, own_variance in zip(members, mean, variance, strict=True):
                    results[member] = own_mean, own_variance
        total, cells = np.sum(before, axis=0)
        self.remaining_error_ = (
            RemainingError.of(np.concatenate(losses), cells, total / cells, channel.binary) if total > 0 else None
        )
        ends = np.cumsum(plane_counts)
        return [
            Denoised(
                *(_joined(parts).reshape(np.shape(given)) for parts in zip(*results[end - count : end], strict=True))
            )
            for given, count, end in zip(X, plane_counts, ends, strict=True)
        ]


def patch_side(pictures: list[Array], noise: Channel | None) -> int:
    """The more the noise drowns the detail, the more pixels it takes to see any."""
    shortest, colour = min(min(picture.shape[:2]) for picture in pictures), pictures[0].shape[2] > 1
    side = 6 if colour else 7
    if isinstance(noise, Gaussian) and noise.sigma > 0 and shortest > 4:
        sample = [picture[:1024, :1024].astype(np.float32) for picture in pictures[:200]]
        steps = np.nanmean([np.nanmean(np.square(picture[:, 2:] - picture[:, :-2])) for picture in sample])
        drowning = noise.sigma**2 / max(steps / 2 - noise.sigma**2, 1e-2 * noise.sigma**2)
        side = int(np.clip(np.round(side * drowning**0.14), 5 if colour else 6, 8 if colour else 12))
    return max(min(side, shortest // 2), min(shortest, 3))


def check_pictures(pictures: list[Array], side: int, channels: int) -> None:
    for picture in pictures:
        if min(picture.shape[:2]) < max(side, 2):
            raise InputError(
                f"a picture of {picture.shape[1]}×{picture.shape[0]} is smaller than the {side}×{side} patch"
            )
        if channels not in (1, picture.shape[2]):
            raise InputError(f"a picture has {picture.shape[2]} colour channels, where the model's have {channels}")


def _planes(pictures: list[Array], channels: int) -> list[Array]:
    """A grey model takes a colour picture one channel at a time."""
    return [picture[:, :, at : at + channels] for picture in pictures for at in range(0, picture.shape[2], channels)]


def _joined(planes: tuple[Array, ...]) -> Array:
    return planes[0] if len(planes) == 1 else np.concatenate(planes, axis=2)


def _check_noise(noise: Any) -> None:
    if noise is None:
        return
    if not isinstance(noise, Flip | Gaussian) or any(np.ndim(value) for value in noise.get_params().values()):
        raise InputError(
            "patches take a noise that is the same at every pixel: one Gaussian level, or one pair of flip rates"
        )
    noise.check(np.zeros((1, 1)))


def _components(patches: int, binary: bool) -> int:
    """By rule: overlapping patches share their noise, so held-out ones would always ask for more."""
    if binary:
        return int(np.clip(patches / 60, 1, 256))
    return int(np.clip(np.sqrt(patches) / 8, 1, 96))


def _same_sizes(pictures: list[Array]) -> Iterator[list[int]]:
    """Small pictures are worked together."""
    groups: dict[tuple[int, ...], list[int]] = {}
    for index, picture in enumerate(pictures):
        groups.setdefault(picture.shape, []).append(index)
    for shape, members in groups.items():
        most = max(1, _CELLS_A_TILE // int(np.prod(shape)))
        yield from (members[at : at + most] for at in range(0, len(members), most))


def _averaged(prior: Any, channel: Channel, stack: Array, side: int, stream: Stream) -> tuple[Array, Array]:
    """Each pixel's mean over its patches of the posterior mean and variance. For bits, of the log-odds and nothing."""
    origin = 0.0 if channel.binary else float(prior.sample(1, stream).mean())  # so that float32 sums keep their digits
    pieces = list(tiles(stack.shape, side, max(_CELLS_A_TILE // prior.columns, 64)))
    jobs = ((prior, channel, stack[piece], side, origin, stream[index]) for index, piece in enumerate(pieces))
    sums = np.zeros((2, *stack.shape), np.float32)
    with progress.bar("Denoising", len(pieces)) as report:
        for done, (piece, part) in enumerate(zip(pieces, parallel.spread(_tile_sums, jobs), strict=True)):
            sums[:, *piece] += part
            report(done + 1)
    down, across = (np.convolve(np.ones(length - side + 1), np.ones(side)) for length in stack.shape[1:3])
    sums /= np.outer(down, across).astype(np.float32)[:, :, None]
    far_off = abs(origin) > 1e3 * np.abs(sums[0]).max()
    return sums[0] + (np.float64 if far_off else np.float32)(origin), sums[1]


def _tile_sums(prior: Any, channel: Channel, tile: Array, side: int, origin: float, stream: Stream) -> Array:
    patches = windows(tile, side)
    rows = patches.reshape(-1, prior.columns)
    values = np.zeros((2, *rows.shape), np.float32)

    def work(part: slice) -> None:
        moments = prior.posterior(channel.tilt(rows[part], part), stream[part.start], spread=not channel.binary)
        if channel.binary:
            values[0, part] = logit(moments.mean.clip(1e-12, 1 - 1e-12))
        else:
            values[0, part], values[1, part] = moments.mean - origin, moments.variance

    parallel.run(work, blocks(len(rows), min(2048, prior.rows_a_batch(channel.tilt(rows[:256], slice(0, 256))))))
    return np.stack(parallel.run(lambda own: overlaid(own.reshape(patches.shape)), list(values)))


def _finished(
    observed: Array, mean: Array, variance: Array, sensitivity: Array, channel: Channel, clipping: Clipping | None
) -> tuple[Array, Array, Array, Array]:
    """From averages over patches: the mean and variance to report, and each pixel's estimated loss after and before."""
    nothing = np.zeros(observed.shape)
    if channel.binary:
        chance, bits = expit(mean), observed.reshape(-1, 1).astype(np.float64)
        if not isinstance(channel, Flip) or not all(rate[0] > 0 for rate in channel.rates(1)):
            return chance, chance * (1 - chance), nothing, nothing
        cavity = mean.reshape(-1, 1) - channel.tilt(bits, slice(None)).field
        after, before = (bit_losses(bits, odds, channel).reshape(observed.shape) for odds in (cavity, 0 * cavity))
        return chance, chance * (1 - chance), after, before
    assert isinstance(channel, Gaussian)
    if clipping is None:
        losses = squared_losses(observed, mean, sensitivity, channel.sigma**2)
        return mean, variance, losses, np.where(np.isnan(losses), 0, channel.sigma**2)
    # Clipped noise is weaker, and undoing its bias stretches what error is left, unless that runs into a limit.
    clean = clipping.undone(mean, channel.sigma)
    _, noise, slope = clipping.moments(clean, channel.sigma)
    losses = squared_losses(observed, mean, sensitivity * noise / channel.sigma**2, noise) / slope**2
    return clean, variance / slope**2, losses, noise


def _block_sums(losses: Array) -> Array:
    """Errors of pixels this far apart are about independent."""
    for axis in (1, 2):
        losses = np.add.reduceat(losses, np.arange(0, losses.shape[axis], _BLOCK), axis, dtype=np.float64)
    return losses.sum(axis=3).reshape(-1)
