"""The estimator for images of any size."""

from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

import joblib
import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from debolt.channels import Channel, Gaussian, observe
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.observations import Observations
from debolt.core.schema import Schema
from debolt.images import overlaps, volumes
from debolt.images.contradictions import against_flips, contradiction
from debolt.images.levels import image_noise_level
from debolt.images.patches import FEWEST_WHOLE, LARGEST_SMALL, PatchPool, as_images, as_stacks
from debolt.io.noise.level import NoiseLevel
from debolt.io.noise.syntax import as_channel
from debolt.io.options import MODEL_NOISE, ReadOptions
from debolt.io.rows import read_rows
from debolt.priors import model_file
from debolt.priors.estimator import PriorEstimator
from debolt.priors.mixture import growth
from debolt.priors.mixture.estimator import Mixture
from debolt.runtime import progress
from debolt.runtime.arguments import is_auto, positive_integer
from debolt.runtime.arrays import Array, first_non_binary
from debolt.runtime.compilation import SIDE
from debolt.runtime.errors import InputError, finite
from debolt.runtime.randomness import Stream, seed_from
from debolt.runtime.working import working
from debolt.selection.remaining_error import RemainingError

GROUPS = "groups"  # The name of the prior when each image has only its own groups of patches.

_TRAINING_PATCHES = 260_000
_SELF_TAUGHT_CELLS = 1_600_000  # In more than this, no pixel's noise moves the prior enough to matter.
_LAST_EPOCHS = 4
_MOST_CHANNELS = 4  # With more, a patch is of one channel.


@dataclass(frozen=True)
class Denoised:
    """An image's posterior mean (for bits, P(1)) and variance, in the shape that it came in."""

    mean: Array
    variance: Array
    kind: Kind

    @property
    def best_guess(self) -> Array:
        return (self.mean > 0.5).astype(np.uint8) if self.kind is Kind.BINARY else self.mean


class PatchDenoiser(BaseEstimator):
    """Images are a list of (height, width) or (height, width, channels) arrays, or an array of them.

    A stack in a list is (slices, height, width, channels), and an array of large images is one stack.
    They are denoised by groups of like patches. Bilevel ones, and many small ones, share one prior on their patches.
    Values piled up at the darkest or lightest are taken to be clipped, and the bias from that is undone.

    Parameters
    ----------
    noise : Gaussian, Poisson, Laplace, Flip or None
        Gaussian("auto") finds it. So does None in denoising, unless there are blanks, which alone are then filled.
    patch : int or "auto"
        The side of the prior's patches. "auto" goes by the colours, and by how far the noise drowns the detail.
    prior : an estimator, or None for a `Mixture` sized by the number of pixels
    random_state, n_jobs, verbose
        As for `BoltzmannMachine`.

    Attributes
    ----------
    model_ : the estimator fitted to patches, whose rows are (patch, patch, channels). It gives groups their first
        guess. They can do without, so after `fit_denoise` it may be None, until `learn_patch_model` or `save`.
    remaining_error_ : an `ErrorRange` for the images last denoised, as on `Denoiser`, or None.
    found_ : what was found of their noise, in words. contradiction_ : why a told noise can't be theirs, or None.
    """

    model_: Any
    _unlearnt: list[Array]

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
        denoiser.model_, denoiser._own = model, None
        return denoiser

    def learn_patch_model(self) -> PriorEstimator:
        """Give `model_`, once it has been learnt from the fitted images if it wasn't yet."""
        check_is_fitted(self)
        if self.model_ is None:
            self._learn(self._unlearnt, as_channel(self.noise), probing=False)
        return self.model_

    @property
    def prior_name(self) -> str:
        """What `Denoiser.prior_name_` calls its prior."""
        return GROUPS if self.model_ is None else self.model_.prior_name

    def fit(self, X: Any, y: Any = None) -> Self:
        self._learn(self._taken(X), as_channel(self.noise), probing=False)
        return self

    def denoise(self, X: Any, noise: Any = MODEL_NOISE) -> Any:
        """The best guess at each clean image, as a list or an array like `X`."""
        return self._best_guesses(X, self.posterior(X, noise))

    def fit_denoise(self, X: Any) -> Any:
        """As `fit` then `denoise`, with a `remaining_error_` that allows for having learnt from the same noise."""
        return self._best_guesses(X, self.fit_posterior(X))

    def posterior(self, X: Any, noise: Any = MODEL_NOISE) -> list[Denoised]:
        check_is_fitted(self)
        stacks, noise = as_stacks(X), as_channel(self.noise if noise is MODEL_NOISE else noise)
        own = self._own == _fingerprint(stacks)
        if suits_groups(stacks, noise, not own) and (
            own or Kind.CONTINUOUS in self.learn_patch_model().schema_.kinds.present
        ):
            return self._grouped(X, stacks, noise, guessing=not own)
        return self._averaged(X, stacks, noise, None)

    def fit_posterior(self, X: Any) -> list[Denoised]:
        stacks, noise = self._taken(X), as_channel(self.noise)
        if not suits_groups(stacks, noise, with_prior := self._own is None):
            return self._averaged(X, stacks, noise, self._learn(stacks, _sought(stacks, noise), probing=True))
        if with_prior:
            self._learn(stacks, noise, probing=False)
        return self._grouped(X, stacks, noise, with_prior)

    def save(self, path: str | Path) -> None:
        check_is_fitted(self)
        model_file.save(self.learn_patch_model(), Path(path), patches=True)

    def _best_guesses(self, X: Any, results: list[Denoised]) -> Any:
        guesses = [result.best_guess for result in results]
        return np.stack(guesses) if isinstance(X, np.ndarray) else guesses

    def _taken(self, X: Any) -> list[Array]:
        """A prior that nobody asked for is no help to the groups of its own images."""
        self.model_, self._unlearnt = None, as_stacks(X)
        self._own = _fingerprint(self._unlearnt) if self.prior is None and is_auto(self.patch) else None
        return self._unlearnt

    def _learn(self, stacks: list[Array], told: Channel | None, probing: bool) -> Any:
        """With `probing`, gives the prior that is learnt once the images are nudged, if that can matter."""
        self._unlearnt, noise = [], told
        if suits_groups(stacks, told, self._own is None) and not _is_plain(told):  # Such a noise is taken off first.
            with working(self), progress.hidden():
                outcomes = [volumes.denoised(own, told, lambda *_: None) for own in stacks]
            levels = [own.level for own in outcomes]
            stacks, noise = (stacks, Gaussian(np.mean(levels))) if all(levels) else ([o.mean for o in outcomes], None)
        images = as_images(stacks)
        noise = one_level(images, noise)[0]
        side = patch_side(images, noise) if is_auto(self.patch) else positive_integer(self.patch, "patch")
        channels = min(image.shape[2] if image.shape[2] <= _MOST_CHANNELS else 1 for image in images)
        check_images(images, side, channels)
        images, seed = _planes(images, channels), seed_from(self.random_state)
        pool, stream = PatchPool(images, side), Stream(seed)
        count = min(max(_TRAINING_PATCHES, len(pool) // 8), 2**26 // (side**2 * channels), 3 * _TRAINING_PATCHES)
        model = Mixture() if self.prior is None else clone(self.prior)
        self.model_ = model.set_params(noise=noise, random_state=seed, n_jobs=self.n_jobs, verbose=self.verbose)
        if not isinstance(model, Mixture):
            model.fit(pool.draw(_TRAINING_PATCHES, stream["patches"]).reshape(-1, side, side, channels))
            return None
        rows = pool.draw(count, stream["patches"])
        kinds = read_rows(rows, ReadOptions.plain(noise, model.visible)).schema.kinds
        data, components = observe(rows, noise, kinds), model.n_components
        data.channel.check_for_fitting(rows, kinds)
        components = _components(len(pool), kinds) if is_auto(components) else components
        with working(model):
            nearly = growth.grown(data, positive_integer(components, "n_components"), stream)
            columns = Schema((side, side, channels), kinds)
            model.adopt(growth.after(nearly, data, _LAST_EPOCHS), columns, seed, noise)
            if probing and (level := data.channel.white_level) and sum(p.size for p in images) <= _SELF_TAUGHT_CELLS:
                nudged = rows + PatchPool(overlaps.probes(images, level), side).draw(count, stream["patches"])
                return growth.after(nearly, Observations(nudged, overlaps.with_probes(level), kinds), _LAST_EPOCHS)
        return None

    def _grouped(self, X: Any, stacks: list[Array], noise: Channel | None, guessing: bool) -> list[Denoised]:
        check_images([own[0] for own in stacks], SIDE, 1)
        with working(self):
            outcomes = [volumes.denoised(own, noise, self._guess if guessing else lambda *_: None) for own in stacks]
        self.found_ = [own.words for own in outcomes]
        self.contradiction_ = next((own.contradiction for own in outcomes if own.contradiction), None)
        self._record_error(volumes.remaining_error(outcomes))
        return _like(X, [(own.mean, own.variance) for own in outcomes], Kind.CONTINUOUS)

    def _record_error(self, error: RemainingError | None) -> None:
        """No error is claimed for a noise that the images contradict."""
        self.remaining_error_ = None
        if error is not None and not self.contradiction_:
            self.remaining_error_ = error.as_range()

    def _guess(self, stack: Array, level: float) -> Array | None:
        model = self.learn_patch_model()
        side, _, channels = model.row_shape_
        if channels not in (1, stack.shape[3]) or min(stack.shape[1:3]) < side:
            return None
        averager = overlaps.Averager(model.running_prior, Gaussian(level), side, model.stream)
        planes = [stack[..., at : at + channels] for at in range(0, stack.shape[3], channels)]
        return np.concatenate([averager.averaged(own)[0] for own in planes], axis=3)

    def _averaged(self, X: Any, stacks: list[Array], told: Channel | None, nudged_prior: Any) -> list[Denoised]:
        given, model = as_images(stacks), self.learn_patch_model()
        (side, _, channels), (kind,) = model.row_shape_, model.schema_.kinds.present
        check_images(given, side, channels)
        noise, found = one_level(given, _sought(stacks, told) if kind is Kind.CONTINUOUS else told)
        images, channel = (
            _planes(given, channels),
            model.read(np.zeros((1, side**2 * channels)), noise).observations.channel,
        )
        for image in images:
            channel.check(image.reshape(len(image), -1), ColumnKinds.all_of(kind, image[0].size))
        with working(self):
            averager = overlaps.Averager(model.running_prior, channel, side, model.stream)
            planes, error = averager.denoised(images, nudged_prior)
        if error is not None and error.low > error.before:
            progress.note("Left as it is, since the model would make it worse. Denoise it with no model.")
            planes = [
                (np.where(seen == seen, seen, mean), np.full_like(variance, error.before))
                for seen, (mean, variance) in zip(images, planes, strict=True)
            ]
            error = replace(error, value=error.before, standard_error=0.0)
        if error is not None and found is not None:
            error = replace(error, standard_error=float(np.hypot(error.standard_error, found.sigma * found.error)))
        self.found_ = [f"white, standard deviation {found.sigma:.3g}" if found else ""]
        if noise is not None and kind is Kind.BINARY:
            self.contradiction_ = against_flips(noise, images, [mean for mean, _ in planes])
        else:
            self.contradiction_ = noise and contradiction(given, noise.white_level, found is not None)
        self._record_error(error)
        each = iter(planes)
        slices = [
            [np.concatenate(own, axis=2) for own in zip(*islice(each, p.shape[2] // channels), strict=True)]
            for p in given
        ]
        each = iter(slices)
        return _like(X, [tuple(map(np.stack, zip(*islice(each, len(own)), strict=True))) for own in stacks], kind)


def suits_groups(stacks: list[Array], noise: Channel | None, with_prior: bool) -> bool:
    """A small image has few repeats of its own, so it gains more from a prior that others have helped to learn."""
    if (noise is not None and Kind.CONTINUOUS not in noise.kinds) or (noise is None and all(map(_is_bilevel, stacks))):
        return False
    shared = with_prior or sum(map(len, stacks)) >= FEWEST_WHOLE
    large = (own.shape[1] * own.shape[2] > LARGEST_SMALL * shared and min(own.shape[1:3]) >= 2 * SIDE for own in stacks)
    return any(large) or not (_is_plain(noise) or volumes.is_sought(noise))


def one_level(images: list[Array], noise: Channel | None) -> tuple[Channel | None, NoiseLevel | None]:
    """The noise as a prior on patches takes it, and its level if that had to be found."""
    if volumes.is_sought(noise):
        return Gaussian((found := image_noise_level(images)).sigma), found
    if not _is_plain(noise):
        raise InputError("a prior on patches takes one Gaussian level, or one pair of flip rates, for every pixel")
    return noise and observe(np.zeros((1, 1)), noise, ColumnKinds.all_of(noise.kinds[0], 1)).channel, None


def patch_side(images: list[Array], noise: Channel | None) -> int:
    """The more the noise drowns the detail, the more pixels it takes to see any."""
    largest = max(images, key=np.size)
    shortest, colour = min(largest.shape[:2]), largest.shape[2] > 1
    side = 6 if colour else 7
    if noise is not None and noise.white_level > 0 and shortest > 4:
        sample = [image[:1024, :1024].astype(np.float32) for image in [largest, *images[:200]] if image.shape[1] > 4]
        steps = np.nanmean([np.nanmean(np.square(image[:, 2:] - image[:, :-2])) for image in sample])
        drowning = noise.white_level**2 / max(steps / 2 - noise.white_level**2, 1e-2 * noise.white_level**2)
        side = int(np.clip(np.round(side * drowning**0.14), 5 if colour else 6, 8 if colour else 12))
    return max(min(side, shortest // 2), 3)


def check_images(images: list[Array], side: int, channels: int) -> None:
    for image in images:
        if min(image.shape[:2]) < max(side, 2):
            raise InputError(f"an image of {image.shape[1]}×{image.shape[0]} is smaller than the {side}×{side} patch")
        if channels not in (1, image.shape[2]):
            raise InputError(f"an image has {image.shape[2]} colour channels, where the model's have {channels}")


def _planes(images: list[Array], channels: int) -> list[Array]:
    """A grey model takes a colour image one channel at a time."""
    return [image[:, :, at : at + channels] for image in images for at in range(0, image.shape[2], channels)]


def _like(X: Any, stacks: list[Any], kind: Kind) -> list[Denoised]:
    """From each stack's mean and variance."""
    pairs = zip(*stacks[0], strict=True) if isinstance(X, np.ndarray) and X.ndim < 5 else stacks
    return [
        Denoised(finite("an image", mean, variance).reshape(np.shape(own)), variance.reshape(np.shape(own)), kind)
        for own, (mean, variance) in zip(X, pairs, strict=True)
    ]


def _is_plain(noise: Channel | None) -> bool:
    return noise is None or not (noise.ndim or noise.is_approximated or volumes.is_sought(noise))


def _is_bilevel(stack: Array) -> bool:
    return not first_non_binary(stack.reshape(-1, stack.shape[2] * stack.shape[3]))


def _sought(stacks: list[Array], noise: Channel | None) -> Channel | None:
    plain = noise is None and not any(np.isnan(own).any() or _is_bilevel(own) for own in stacks)
    return Gaussian("auto") if plain else noise


def _fingerprint(stacks: list[Array]) -> str:
    return joblib.hash([(own.shape, own[:, ::4, ::4].astype(np.float32)) for own in stacks])


def _components(patches: int, kinds: ColumnKinds) -> int:
    """By rule: overlapping patches share their noise, so held-out ones would always ask for more."""
    return int(np.clip(patches / 60, 1, 256) if kinds.is_discrete.any() else np.clip(np.sqrt(patches) / 8, 1, 160))
