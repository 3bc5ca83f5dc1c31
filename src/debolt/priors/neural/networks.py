"""The networks: a U-Net for images, a multilayer perceptron for rows, or a user's own."""

import copy
import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from debolt.priors.neural.devices import mixed_precision
from debolt.priors.neural.layout import Layout
from debolt.runtime.errors import InputError

_N_ROW_BLOCKS = 4
_GLOBAL_CHANNELS = 8  # What each place of the coarsest grid tells the rest of the image.
_GLOBAL_WIDTH = 192


class Network(nn.Module):
    """A map from each cell's features to its outputs, as (rows, *window, features) and (rows, *window, outputs).

    A stem takes the features to `width` channels, a body works on those, and a head that starts at zero gives the
    outputs. Only the body runs in bfloat16, since the other two carry values that need their digits.

    Parameters
    ----------
    layout : Layout
    n_features, n_outputs : int
        Of each cell.
    width : int
    body : torch.nn.Module or None
        A user's, which is copied.
    """

    def __init__(self, layout: Layout, n_features: int, n_outputs: int, width: int, body: nn.Module | None) -> None:
        super().__init__()
        self._input_shape = (*layout.window, n_features)
        self._is_image = layout.is_image
        self._has_own_body = body is not None
        n_inputs = layout.n_columns * n_features
        n_results = layout.n_columns * n_outputs
        # The built-in network takes each 2×2 pixels as one, which is four times less work.
        self._block = 1 if self._has_own_body else 2
        self.stem: nn.Linear | nn.Conv2d
        self.head: nn.Linear | nn.Conv2d
        if layout.is_image:
            self.stem = nn.Conv2d(n_inputs + 1, width, 3 * self._block, self._block, padding=self._block)
            self.head = nn.Conv2d(width, n_results * self._block**2, 1)
        else:
            self.stem = nn.Linear(n_inputs, width)
            self.head = nn.Linear(width, n_results)
        self.body = _default_body(layout, width) if body is None else copy.deepcopy(body)
        _zeroed(self.head)

    def forward(self, features: Tensor, mirrored: bool = False) -> Tensor:
        """Give the outputs.

        A `mirrored` image is shown the other way round, and marked so. That doubles the data where left and right are
        alike, and assumes nothing where they aren't.
        """
        inputs = features.flatten(-2)
        if not self._is_image:
            outputs = self.head(self._through_body(self.stem(inputs)))
        elif mirrored:
            outputs = self._of_images(inputs.flip(2), mark=1.0).flip(2)
        else:
            outputs = self._of_images(inputs, mark=0.0)
        return outputs.unflatten(-1, (features.shape[-2], -1))

    def multiplications(self) -> float:
        """Count the multiplications in one window's pass through the layers. It must be in evaluation mode."""
        counts = []

        def count(layer: nn.Linear | nn.Conv2d, _: object, outputs: Tensor) -> None:
            counts.append(outputs.numel() * layer.weight[0].numel())

        layers = [layer for layer in self.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
        hooks = [layer.register_forward_hook(count) for layer in layers]
        with torch.no_grad():
            self(self.head.weight.new_zeros(1, *self._input_shape))
        for hook in hooks:
            hook.remove()
        return sum(counts)

    def _of_images(self, images: Tensor, mark: float) -> Tensor:
        _, height, width, _ = images.shape
        images = functional.pad(images, (0, 1), value=mark)  # The mark is one more channel.
        if not self._has_own_body:  # The U-Net halves each side twice.
            images = functional.pad(images, (0, 0, 0, -width % 4, 0, -height % 4))
        hidden = self._through_body(self.stem(images.permute(0, 3, 1, 2)))
        outputs = functional.pixel_shuffle(self.head(hidden), self._block)
        return outputs.permute(0, 2, 3, 1)[:, :height, :width]

    def _through_body(self, hidden: Tensor) -> Tensor:
        with mixed_precision(hidden.device):
            result = self.body(hidden)
        if not isinstance(result, Tensor) or result.shape != hidden.shape:
            found = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
            raise InputError(f"the network must give a tensor of its input's shape, {tuple(hidden.shape)}, not {found}")
        return result.float()


def _default_body(layout: Layout, width: int) -> nn.Module:
    if layout.is_image:
        return _UNet(width, math.ceil(layout.window[0] / 4), math.ceil(layout.window[1] / 4))
    return nn.Sequential(*(_GatedBlock(width) for _ in range(_N_ROW_BLOCKS)))


class _GatedBlock(nn.Module):
    """A residual block with a gated linear unit (Shazeer, 2020), so that one column can scale another's effect."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, 2 * width)
        self.project = _zeroed(nn.Linear(width, width))

    def forward(self, hidden: Tensor) -> Tensor:
        value, gate = self.expand(self.norm(hidden)).chunk(2, dim=-1)
        return hidden + self.project(value * functional.silu(gate))


class _ConvolutionBlock(nn.Module):
    """A residual block whose channels are scaled by a summary of the whole image, which holds the noise's level."""

    def __init__(self, width: int, summary_width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.scales = _zeroed(nn.Linear(summary_width, width))
        self.second = _zeroed(nn.Conv2d(width, width, 3, padding=1))

    def forward(self, hidden: Tensor, summary: Tensor) -> Tensor:
        scales = 1 + torch.tanh(self.scales(summary))[..., None, None]
        return hidden + self.second(functional.silu(self.first(hidden) * scales))


class _GlobalBlock(nn.Module):
    """A residual perceptron over the whole of a coarse grid. It is what gives a face two matching eyes."""

    def __init__(self, width: int, n_places: int) -> None:
        super().__init__()
        self.squeeze = nn.Conv2d(width, _GLOBAL_CHANNELS, 1)
        self.first = nn.Linear(_GLOBAL_CHANNELS * n_places, _GLOBAL_WIDTH)
        self.second = nn.Linear(_GLOBAL_WIDTH, _GLOBAL_CHANNELS * n_places)
        self.spread = _zeroed(nn.Conv2d(_GLOBAL_CHANNELS, width, 1))

    def forward(self, hidden: Tensor) -> Tensor:
        squeezed = self.squeeze(hidden)
        mixed = self.second(functional.silu(self.first(squeezed.flatten(1))))
        return hidden + self.spread(mixed.reshape(squeezed.shape))


class _UNet(nn.Module):
    """Two blocks on a fine grid, around two on a coarse one of this height and width."""

    def __init__(self, width: int, coarse_height: int, coarse_width: int) -> None:
        super().__init__()
        self.places = nn.Parameter(torch.zeros(2 * coarse_height * 2 * coarse_width * width))
        self.summarise = nn.Sequential(nn.Linear(width, width), nn.SiLU())
        self.fine_in = _ConvolutionBlock(width, width)
        self.down = nn.Conv2d(width, 2 * width, 2, stride=2)
        self.coarse_in = _ConvolutionBlock(2 * width, width)
        self.whole = _GlobalBlock(2 * width, coarse_height * coarse_width)
        self.coarse_out = _ConvolutionBlock(2 * width, width)
        self.up = nn.Conv2d(2 * width, 4 * width, 1)
        self.fine_out = _ConvolutionBlock(width, width)

    def forward(self, hidden: Tensor) -> Tensor:
        summary = self.summarise(hidden.mean(dim=(2, 3)))
        places = self.places.view(1, *hidden.shape[2:], -1).permute(0, 3, 1, 2)
        fine = self.fine_in(hidden + places, summary)
        coarse = self.coarse_in(self.down(fine), summary)
        coarse = self.coarse_out(self.whole(coarse), summary)
        return self.fine_out(fine + functional.pixel_shuffle(self.up(coarse), 2), summary)


def _zeroed(layer: nn.Module) -> nn.Module:
    """Start a block's last layer at zero, so that a deep network starts as a shallow one."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
