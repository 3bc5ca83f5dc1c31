"""The estimator for images of any size.

It picks one of two methods, as `debolt.images.methods` decides. `grouping` denoises each image by groups of its own
similar patches. `averaging` averages the overlapping patches' posterior means under one prior, which `patch_prior`
learns.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeAlias

import joblib
import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from debolt.core.channel import Channel
from debolt.core.kinds import Kind
from debolt.core.prior import Prior
from debolt.images import averaging, grouping
from debolt.images.methods import is_uniform, one_level, or_estimated, suits_groups
from debolt.images.patch_prior import TrainingImages, default_estimator, with_uniform_noise
from debolt.images.patches import Images, as_images, as_stacks
from debolt.images.results import Denoised, Restoration
from debolt.images.strength import check_strength, strengthened
from debolt.io.noise.syntax import as_channel
from debolt.io.options import MODEL_NOISE
from debolt.priors import model_file
from debolt.priors.estimator import PriorEstimator
from debolt.priors.patches import LearnsImages
from debolt.runtime import progress
from debolt.runtime.arguments import is_auto
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import RandomState, seed_from
from debolt.runtime.working import working

PatchSide: TypeAlias = Any  # An int or "auto". `is_auto` tells them apart, which a type checker can't follow.

GROUPS = "groups"  # The name of the prior when each image has only its own groups of patches.


class PatchDenoiser(BaseEstimator):
    """Denoise images of any size by their patches, with no clean images to learn from.

    An image is denoised by groups of its own similar patches, as in non-local Bayes (Lebrun, Buades and Morel, 2013).
    Binary images, and many small ones, share one prior on their patches instead. Values that pile up at the darkest or
    the lightest are taken to be clipped, and the bias from that is undone.

    Parameters
    ----------
    noise : Gaussian, Poisson, Laplace, Flip or None
        Gaussian("auto") estimates the noise. So does None in denoising. Gaussian(0) imputes missing values alone.
    patch : int or "auto"
        The side of the prior's patches. "auto" goes by the colours, and by the ratio of the noise to the detail.
    prior : estimator or None
        What learns the prior on patches. None is a `Mixture` that is sized by the number of pixels.
    strength : float
        It multiplies the noise's standard deviation in denoising, though not in learning. Unless it is 1, the noise
        isn't checked, and no remaining error is claimed.
    random_state, n_jobs, verbose
        As for `BoltzmannMachine`.

    Attributes
    ----------
    model_ : estimator or None
        The estimator that is fitted to patches, whose rows are (patch, patch, channels). It gives groups their pilot
        estimate. They can do without, so after `fit_denoise` it may be None, until `learn_patch_model` or `save`.
    remaining_error_ : ErrorRange or None
        For the images that were last denoised, as on `Denoiser`.
    found_ : list of str
        What was estimated of their noise, in words.
    contradiction_ : str or None
        Why the given noise can't be theirs, if that is plain.

    Examples
    --------
    >>> from debolt import Gaussian
    >>> clean = np.tile([0.0, 0, 100, 100], (12, 3))
    >>> noisy = Gaussian(10).corrupt(clean, random_state=0)
    >>> (estimate,) = PatchDenoiser(Gaussian(10), patch=4, random_state=0).fit_denoise([noisy])
    >>> bool(np.std(estimate - clean) < np.std(noisy - clean))
    True
    """

    model_: PriorEstimator | None
    _training_stacks: list[Array]  # They are kept only until `model_` has been learnt from them.
    _training_fingerprint: str | None  # It is None if a prior was asked for, which then serves every image.

    def __init__(
        self,
        noise: Channel | str | None = None,
        patch: PatchSide = "auto",
        prior: PriorEstimator | None = None,
        *,
        strength: float = 1.0,
        random_state: RandomState = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.noise = noise
        self.patch = patch
        self.prior = prior
        self.strength = strength
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Images, y: None = None) -> Self:
        """Learn a prior on the clean patches behind noisy images.

        Parameters
        ----------
        X : list of arrays, or array
            Images of shape (height, width) or (height, width, channels), with NaN for a missing value. A stack in a
            list is (slices, height, width, channels), and an array of large images is one stack.
        y : None
            It is ignored.

        Returns
        -------
        self

        Examples
        --------
        >>> PatchDenoiser("flip:0.1", patch=3).fit([np.eye(8)]).model_.row_shape_
        (3, 3, 1)
        """
        self._learn(self._start_fit(X), as_channel(self.noise))
        return self

    def denoise(self, X: Images, noise: Channel | str | None = MODEL_NOISE) -> list[Array] | Array:
        """Estimate each clean image, and impute its missing values.

        Parameters
        ----------
        X : list of arrays, or array
            As for `fit`.
        noise : as for the constructor
            These images' noise, if it isn't the model's.

        Returns
        -------
        list of arrays, or array
            Like `X`: the posterior means, or a binary image's likelier values.

        Examples
        --------
        >>> model = PatchDenoiser("flip:0.1", patch=3, random_state=0).fit([np.zeros((8, 8))])
        >>> model.denoise([np.diag([0, 1, 0])])[0].tolist()
        [[0, 0, 0], [0, 0, 0], [0, 0, 0]]
        """
        return _estimates(X, self.posterior(X, noise))

    def fit_denoise(self, X: Images) -> list[Array] | Array:
        """Do `fit` and then `denoise`, with a `remaining_error_` that allows for having learnt from the same noise.

        Parameters
        ----------
        X : list of arrays, or array
            As for `fit`.

        Returns
        -------
        list of arrays, or array
            As for `denoise`.

        Examples
        --------
        >>> PatchDenoiser("flip:0.1", patch=3).fit_denoise(np.zeros((2, 8, 8))).shape
        (2, 8, 8)
        """
        return _estimates(X, self.fit_posterior(X))

    def posterior(self, X: Images, noise: Channel | str | None = MODEL_NOISE) -> list[Denoised]:
        """Give each clean pixel's posterior mean and variance.

        Parameters
        ----------
        X, noise
            As for `denoise`.

        Returns
        -------
        list of Denoised
            For each image, its `mean` and `variance`.

        Examples
        --------
        >>> model = PatchDenoiser("flip:0.1", patch=3).fit([np.eye(8)])
        >>> model.posterior([np.eye(5)])[0].variance.shape
        (5, 5)
        """
        check_is_fitted(self)
        check_strength(self.strength)
        stacks = as_stacks(X)
        channel = as_channel(self.noise if noise is MODEL_NOISE else noise)
        # A prior that nobody asked for is no help to the groups of the images that it was learnt from.
        with_prior = self._training_fingerprint != _fingerprint(stacks)
        if not self._suits_groups(stacks, channel, with_prior):
            return self._by_averaging(X, stacks, channel)
        if with_prior and Kind.CONTINUOUS not in self.learn_patch_model().schema_.kinds.present:
            return self._by_averaging(X, stacks, channel)
        return self._by_grouping(X, stacks, channel, with_prior)

    def fit_posterior(self, X: Images) -> list[Denoised]:
        """Do as `fit_denoise` does, and give what `posterior` gives. A prior is learnt only if it is needed."""
        stacks = self._start_fit(X)
        noise = as_channel(self.noise)
        if not self._suits_groups(stacks, noise, self._is_prior_asked_for):
            perturbed_prior = self._learn(stacks, or_estimated(stacks, noise), with_perturbed=True)
            return self._by_averaging(X, stacks, noise, perturbed_prior)
        if self._is_prior_asked_for:
            self._learn(stacks, noise)
        return self._by_grouping(X, stacks, noise, self._is_prior_asked_for)

    def save(self, path: str | Path) -> None:
        """Write the prior on patches to a file that `debolt.load` reads. It is learnt now, if it wasn't yet.

        Parameters
        ----------
        path : str or Path

        Examples
        --------
        >>> import tempfile, debolt
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     PatchDenoiser("flip:0.1", patch=3).fit([np.eye(8)]).save(Path(folder, "model"))
        ...     debolt.load(Path(folder, "model")).patch
        3
        """
        model_file.save(self.learn_patch_model(), Path(path), patches=True)

    @classmethod
    def around(cls, model: PriorEstimator) -> Self:
        """Make one from an estimator that is already fitted to patches."""
        denoiser = cls(model.noise_, model.row_shape_[0], random_state=model.random_state, n_jobs=model.n_jobs)
        denoiser.model_ = model
        denoiser._training_fingerprint = None
        return denoiser

    def learn_patch_model(self) -> PriorEstimator:
        """Give `model_`, once it has been learnt from the fitted images if it wasn't yet."""
        check_is_fitted(self)
        if self.model_ is None:
            self._learn(self._training_stacks, as_channel(self.noise))
        assert self.model_ is not None
        return self.model_

    @property
    def prior_name(self) -> str:
        """What `Denoiser.prior_name_` calls its prior."""
        if self.model_ is None:
            return GROUPS
        return self.model_.prior_name

    @property
    def _is_prior_asked_for(self) -> bool:
        return self._training_fingerprint is None

    def _suits_groups(self, stacks: list[Array], noise: Channel | None, with_prior: bool) -> bool:
        return not isinstance(self.model_ or self.prior, LearnsImages) and suits_groups(stacks, noise, with_prior)

    def _start_fit(self, X: Images) -> list[Array]:
        """Forget any earlier fit, and remember these images."""
        check_strength(self.strength)
        stacks = as_stacks(X)
        self.model_ = None
        self._training_stacks = stacks
        self._training_fingerprint = None
        if self.prior is None and is_auto(self.patch):
            self._training_fingerprint = _fingerprint(stacks)
        return stacks

    def _learn(self, stacks: list[Array], noise: Channel | None, with_perturbed: bool = False) -> Prior | None:
        """Set `model_`. It gives what `TrainingImages.fit` gives."""
        if self._suits_groups(stacks, noise, self._is_prior_asked_for) and not is_uniform(noise):
            with working(self), progress.hidden():
                stacks, noise = with_uniform_noise(stacks, noise)
        seed = seed_from(self.random_state)
        model = default_estimator() if self.prior is None else clone(self.prior)
        training = TrainingImages.of(stacks, noise, self.patch, model)
        model.set_params(noise=training.noise, random_state=seed, n_jobs=self.n_jobs, verbose=self.verbose)
        perturbed_prior = training.fit(model, seed, with_perturbed)
        self.model_ = model
        self._training_stacks = []
        return perturbed_prior

    def _by_grouping(self, X: Images, stacks: list[Array], noise: Channel | None, with_prior: bool) -> list[Denoised]:
        model = self.learn_patch_model() if with_prior else None
        with working(self):
            restoration = grouping.denoise(stacks, noise, model, self.strength)
        return self._report(X, restoration)

    def _by_averaging(
        self, X: Images, stacks: list[Array], noise: Channel | None, perturbed_prior: Prior | None = None
    ) -> list[Denoised]:
        model = self.learn_patch_model()
        with working(self):
            if self.strength != 1:
                noise, _ = one_level(as_images(stacks), or_estimated(stacks, noise))
            restoration = averaging.denoise(stacks, strengthened(noise, self.strength), model, perturbed_prior)
        return self._report(X, restoration)

    def _report(self, X: Images, restoration: Restoration) -> list[Denoised]:
        """Set the diagnostics, and give each image's result. No error is claimed under a contradicted noise."""
        if self.strength != 1:  # Both would be worked out for a noise that the images aren't said to have.
            restoration = replace(restoration, error=None, contradiction=None)
        self.found_ = restoration.noise_descriptions
        self.contradiction_ = restoration.contradiction
        self.remaining_error_ = None
        if restoration.error is not None and not restoration.contradiction:
            self.remaining_error_ = restoration.error.as_range()
        return restoration.shaped_like(X)


def _estimates(X: Images, results: list[Denoised]) -> list[Array] | Array:
    estimates = [result.estimate for result in results]
    if isinstance(X, np.ndarray):
        return np.stack(estimates)
    return estimates


def _fingerprint(stacks: list[Array]) -> str:
    """Hash a sixteenth of the pixels, which is enough to know the same images again."""
    return joblib.hash([(stack.shape, stack[:, ::4, ::4].astype(np.float32)) for stack in stacks])
