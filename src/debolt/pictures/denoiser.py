"""Denoising pictures of any size: learn a prior on patches, and average where they overlap."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from debolt.arrays import Array
from debolt.channels import Channel, as_channel
from debolt.coding import training_rows
from debolt.columns import Columns, Kind, states_of
from debolt.errors import InputError, finite
from debolt.estimators import storage
from debolt.estimators.base import OWN_NOISE, is_auto, positive_integer, working
from debolt.estimators.mixture import Mixture
from debolt.observations import Observations
from debolt.pictures import overlaps
from debolt.pictures.patches import PatchPool, as_pictures
from debolt.randomness import Stream, seed_from
from debolt.training import mixtures

_TRAINING_PATCHES = 260_000
_SELF_TAUGHT_CELLS = 1_600_000  # In more than this, no pixel's noise moves the prior enough to matter.
_LAST_EPOCHS = 4


@dataclass(frozen=True)
class Denoised:
    """A picture's posterior mean (for bits, P(1)) and variance, in the shape that it came in."""

    mean: Array
    variance: Array
    kind: Kind

    @property
    def best_guess(self) -> Array:
        return (self.mean > 0.5).astype(np.uint8) if self.kind is Kind.BITS else self.mean

    def as_seen(self, picture: Array, variance: float) -> "Denoised":
        """The noisy picture itself, with only its blanks filled."""
        picture = picture.reshape(self.mean.shape)
        return Denoised(
            np.where(picture == picture, picture, self.mean), np.full_like(self.variance, variance), self.kind
        )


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
        guesses = [result.best_guess for result in results]
        return np.stack(guesses) if isinstance(X, np.ndarray) else guesses

    def _fit(self, pictures: list[Array], probing: bool) -> Any:
        """With `probing`, gives the prior that is learnt once the pictures are nudged, if that can matter."""
        noise = _same_everywhere(self.noise)
        side = patch_side(pictures, noise) if is_auto(self.patch) else positive_integer(self.patch, "patch")
        channels = min(picture.shape[2] for picture in pictures)
        check_pictures(pictures, side, channels)
        pictures, seed = _planes(pictures, channels), seed_from(self.random_state)
        pool, stream = PatchPool(pictures, side), Stream(seed)
        count = min(max(_TRAINING_PATCHES, len(pool) // 8), 2**26 // (side**2 * channels), 3 * _TRAINING_PATCHES)
        model = Mixture() if self.prior is None else clone(self.prior)
        self.model_ = model.set_params(noise=self.noise, random_state=seed, n_jobs=self.n_jobs, verbose=self.verbose)
        if not isinstance(model, Mixture):
            model.fit(pool.draw(_TRAINING_PATCHES, stream["patches"]).reshape(-1, side, side, channels))
            return None
        rows = pool.draw(count, stream["patches"])
        states = training_rows(rows, noise, model.visible)[1].states
        data, components = Observations.checked(rows, noise, states), model.n_components
        data.channel.check_for_fitting(rows, states)
        components = _components(len(pool), states) if is_auto(components) else components
        with working(model):
            nearly = mixtures.grown(data, positive_integer(components, "n_components"), stream)
            columns = Columns((side, side, channels), states)
            model.adopt(mixtures.after(nearly, data, _LAST_EPOCHS), columns, seed, noise)
            if probing and (level := data.channel.level) and sum(p.size for p in pictures) <= _SELF_TAUGHT_CELLS:
                nudged = rows + PatchPool(overlaps.probes(pictures, level), side).draw(count, stream["patches"])
                return mixtures.after(nearly, Observations(nudged, overlaps.with_probes(level), states), _LAST_EPOCHS)
        return None

    def _posterior(self, X: Any, noise: Any, nudged_prior: Any) -> list[Denoised]:
        given, model = as_pictures(X), self.model_
        side, _, channels = model.row_shape_
        check_pictures(given, side, channels)
        pictures = _planes(given, channels)
        (kind,) = model.columns_.kinds
        channel = model.observations(np.zeros((1, model.n_features_in_)), _same_everywhere(noise))[1].channel
        for picture in pictures:
            channel.check(picture.reshape(len(picture), -1), states_of(kind, picture[0].size))
        with working(self):
            averager = overlaps.Averager(model.running_prior, channel, side, model.stream)
            results, self.remaining_error_ = averager.denoised(pictures, nudged_prior)
        counts = [picture.shape[2] // channels for picture in given]
        groups = [results[end - count : end] for count, end in zip(counts, np.cumsum(counts), strict=True)]
        return [Denoised(*_joined(group, np.shape(picture)), kind) for picture, group in zip(X, groups, strict=True)]


def patch_side(pictures: list[Array], noise: Channel | None) -> int:
    """The more the noise drowns the detail, the more pixels it takes to see any."""
    largest = max(pictures, key=np.size)
    shortest, colour = min(largest.shape[:2]), largest.shape[2] > 1
    side = 6 if colour else 7
    if noise is not None and noise.level > 0 and shortest > 4:
        sample = [
            picture[:1024, :1024].astype(np.float32) for picture in [largest, *pictures[:200]] if picture.shape[1] > 4
        ]
        steps = np.nanmean([np.nanmean(np.square(picture[:, 2:] - picture[:, :-2])) for picture in sample])
        drowning = noise.level**2 / max(steps / 2 - noise.level**2, 1e-2 * noise.level**2)
        side = int(np.clip(np.round(side * drowning**0.14), 5 if colour else 6, 8 if colour else 12))
    return max(min(side, shortest // 2), 3)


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


def _joined(planes: list[Any], shape: tuple[int, ...]) -> tuple[Array, Array]:
    mean, variance = (own[0] if len(own) == 1 else np.concatenate(own, axis=2) for own in zip(*planes, strict=True))
    return finite("a picture", mean, variance).reshape(shape), variance.reshape(shape)


def _same_everywhere(noise: Any) -> Channel | None:
    channel = as_channel(noise)
    if channel is not None and (channel.axes or channel.is_approximated):
        raise InputError(
            "patches take a noise that is the same at every pixel: one Gaussian level, or one pair of flip rates"
        )
    return channel and Observations.checked(np.zeros((1, 1)), channel, states_of(channel.kinds[0], 1)).channel


def _components(patches: int, states: Array) -> int:
    """By rule: overlapping patches share their noise, so held-out ones would always ask for more."""
    return int(np.clip(patches / 60, 1, 256) if states.any() else np.clip(np.sqrt(patches) / 8, 1, 160))
