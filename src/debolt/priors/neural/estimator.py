"""The neural prior, as a scikit-learn estimator."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from debolt.core.observations import Observations
from debolt.core.prior import Prior
from debolt.core.schema import Schema
from debolt.io.options import Noise, Visible
from debolt.priors.learning.checkpoints import Checkpoint
from debolt.priors.neural.crops import Crops
from debolt.priors.neural.layout import WINDOW_SIDE, Layout
from debolt.priors.neural.prior import Module, NetworkPrior
from debolt.priors.patches import LearnsImages
from debolt.runtime.arguments import is_auto, positive_integer
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.extras import require
from debolt.runtime.randomness import RandomState, Stream, seed_from
from debolt.runtime.working import working

if TYPE_CHECKING:
    from debolt.priors.neural.training import Fit

_MAX_COLUMNS = 20_000  # A perceptron's first layer grows with them.
_MAX_IMAGE_CELLS = 2**22  # A row's tilt is held whole.


class NeuralPrior(LearnsImages):
    """A neural network from a tilt to the posterior, which is learnt from noisy rows alone. It needs PyTorch.

    Choose it for thousands of small images or of rows, where the best estimates or samples are worth minutes of
    training. Images get a U-Net, and other rows a multilayer perceptron. For many continuous cells under Gaussian
    noise it is a diffusion model, and otherwise it reveals cells one by one. Its likelihood is a lower bound.

    Parameters
    ----------
    noise : a noise or a distortion, optional
        As for `BoltzmannMachine`. It must fall on each cell apart.
    network : torch.nn.Module, optional
        A network in place of the built-in one. It maps (batch, width) to that same shape or, for images,
        (batch, width, height, breadth). debolt adds a layer before it and after it, and trains a copy.
    width : int or "auto"
        The network's channels or units.
    n_steps : int or "auto"
        "auto" is 100 passes over the rows, or what two cores do in about ten minutes if that is less.
    device : str, optional
        A PyTorch device, such as "cuda".
    visible, random_state, n_jobs, verbose
        As for `BoltzmannMachine`. The last digits of a result depend on the number of threads.

    Attributes
    ----------
    history_ : list of Check
        Minus the loss of training rows and of held-out ones, after each stage.

    Examples
    --------
    >>> from debolt import Flip
    >>> noisy = Flip(0.1).corrupt([[0] * 6, [1] * 6] * 100, random_state=0)
    >>> prior = NeuralPrior(Flip(0.1), n_steps=40, random_state=0).fit(noisy)
    >>> prior.denoise([[1, 1, 0, 1, 1, 1]])
    array([[1, 1, 1, 1, 1, 1]], dtype=uint8)
    """

    name = "neural"
    description = "neural network"
    prior_type = NetworkPrior
    models_whole_images = True
    has_likelihood_bound = True
    crop_side = WINDOW_SIDE

    def __init__(
        self,
        noise: Noise = None,
        *,
        network: Module = None,
        width: int | str = "auto",
        n_steps: int | str = "auto",
        device: str | None = None,
        visible: Visible = "auto",
        random_state: RandomState = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(noise, visible=visible, random_state=random_state, n_jobs=n_jobs, verbose=verbose)
        self.network = network
        self.width = width
        self.n_steps = n_steps
        self.device = device

    def learn(self, data: Observations, stream: Stream) -> Prior:
        """Learn from rows that have no shape."""
        return self._learnt(data, Layout.of((len(data.kinds),), data.kinds), stream, None)

    def learn_all(self, data: Observations, schema: Schema, stream: Stream, checkpoint: Checkpoint | None) -> Prior:
        """Learn from rows of the schema's shape."""
        return self._learnt(data, Layout.of(schema.shape, data.kinds), stream, checkpoint)

    def learn_more(self, prior: Prior, data: Observations, stream: Stream) -> Prior:
        """Train a fitted network a little more."""
        assert isinstance(prior, NetworkPrior)
        fit = self._prepared(data, prior.layout, stream, self._placed(prior))
        fit.fine_tune()
        return replace(fit.learner.prior, kinds=prior.kinds, layout=prior.layout)

    def fit_images(self, images: Sequence[Array], side: int) -> Self:
        """Learn from square crops of some images, which may differ in size.

        Parameters
        ----------
        images : list of arrays of shape (height, width, channels)
        side : int
            Of a crop.

        Returns
        -------
        self
        """
        seed = seed_from(self.random_state)
        stream = Stream(seed)["fit"]
        window = (side, side, images[0].shape[2])
        crops = Crops.of([image.shape for image in images], window, stream["crops"])
        with working(self):
            rows = self.read_for_fitting(crops.cut(images))
            layout = Layout(window, window)
            fit = self._prepared(rows.observations, layout, stream, crops=crops)
            self.history_ = fit.run(None)
        return self.adopt(fit.learner.prior, rows.schema, seed, rows.observations.channel)

    def use_network(self, network: Module) -> None:
        """Give a loaded model the user's module that it was fitted with, which its file couldn't hold."""
        assert isinstance(self.prior_, NetworkPrior)
        if network is not None and not self.prior_.has_own_body:
            raise InputError("this model has the built-in network, so it takes no other")
        if self.prior_.has_own_body:
            self.network = network
            self.prior_ = self._placed(self.prior_)
            self.prior_.check_network()

    @property
    def unseen_rows(self) -> Array | None:
        """The rows that were held out."""
        return getattr(self, "_held_out_rows", None)

    @property
    def placed_prior(self) -> Prior:
        """`prior_`, on the device that is now asked for."""
        assert isinstance(self.prior_, NetworkPrior)
        if self.prior_.device == self.device:
            return self.prior_
        return self._placed(self.prior_)

    def _placed(self, prior: NetworkPrior) -> NetworkPrior:
        return replace(prior, body=self.network, device=self.device)

    def _learnt(self, data: Observations, layout: Layout, stream: Stream, checkpoint: Checkpoint | None) -> Prior:
        fit = self._prepared(data, layout, stream)
        self.history_ = fit.run(checkpoint)
        self._held_out_rows = fit.held_out_rows
        if layout.window != layout.shape:  # Only crops were held out, so every image has been learnt from.
            self._held_out_rows = fit.held_out_rows[:0]
        return replace(fit.learner.prior, kinds=data.kinds, layout=layout)

    def _prepared(
        self,
        data: Observations,
        layout: Layout,
        stream: Stream,
        fitted: NetworkPrior | None = None,
        crops: Crops | None = None,
    ) -> "Fit":
        """Make a fit to these rows or, if they are large images, to crops of them. They may be `crops` already."""
        _check_size(layout, len(data.kinds))
        width = None if is_auto(self.width) else positive_integer(self.width, "width")
        n_steps = None if is_auto(self.n_steps) else positive_integer(self.n_steps, "n_steps")
        require("torch", "a neural prior")
        from debolt.priors.neural.training import Design, Fit, Windows

        if layout.window != layout.shape:
            crops = Crops.of([layout.shape] * len(data), layout.window, stream["crops"])
            data = crops.of_rows(data, layout)
        windows = Windows(data, layout.window, data.total)
        if crops is not None:
            windows = Windows(data, layout.window, crops.n_tiles, crops.n_held_out)
        if fitted is not None:
            fitted = replace(fitted, kinds=data.kinds, layout=Layout(layout.window, layout.window))
        return Fit.prepare(windows, Design(self.network, width, n_steps, self.device), stream, fitted)


def _check_size(layout: Layout, n_cells: int) -> None:
    if layout.is_image and n_cells > _MAX_IMAGE_CELLS:
        raise InputError(
            f"NeuralPrior takes images of up to {_MAX_IMAGE_CELLS:,} values, and these have {n_cells:,}. "
            'For larger ones, give a list of them to Denoiser(prior="neural").'
        )
    if not layout.is_image and n_cells > _MAX_COLUMNS:
        raise InputError(f"a neural prior takes up to {_MAX_COLUMNS:,} columns, and these rows have {n_cells:,}")
