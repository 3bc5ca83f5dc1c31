"""From a stored prior to its network, and back."""

from typing import TYPE_CHECKING

import numpy as np
import torch

from debolt.priors.neural.devices import running
from debolt.priors.neural.diffusion import Diffusion
from debolt.priors.neural.outcomes import Outcomes
from debolt.priors.neural.process import Process
from debolt.priors.neural.unmasking import Unmasking
from debolt.runtime.arrays import Array, to_numpy
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import Stream
from debolt.runtime.torch_devices import checked_device

if TYPE_CHECKING:
    from debolt.priors.neural.prior import NetworkPrior


def built(prior: "NetworkPrior", stream: Stream) -> Process:
    """Make a prior's network on its device, with its weights or, if it has none, with random ones."""
    if prior.body is not None and not isinstance(prior.body, torch.nn.Module):
        raise InputError(f"network must be a torch.nn.Module, not {type(prior.body).__name__}")
    process: Process
    with running(stream["weights"], torch.device("cpu")):
        if isinstance(prior.encoding, Outcomes):
            process = Unmasking(prior.layout, prior.encoding, prior.kinds, prior.width, prior.body)
        else:
            process = Diffusion(prior.layout, prior.encoding, prior.width, prior.body)
    if prior.weights:
        _load(process, prior.weights)
    process = process.to(checked_device(prior.device or "cpu"))
    return process.to(memory_format=torch.channels_last).eval()  # type: ignore[call-overload, no-any-return]


def weights_of(process: Process) -> tuple[Array, ...]:
    """Copy a network's weights, in their own order."""
    return tuple(np.array(to_numpy(tensor), order="C") for tensor in process.state_dict().values())


def _load(process: Process, weights: tuple[Array, ...]) -> None:
    state = process.state_dict()
    expected = [tuple(tensor.shape) or (1,) for tensor in state.values()]
    if expected != [array.shape or (1,) for array in weights]:
        raise InputError(
            "the model's weights don't fit the network. Give a module like the one that it was fitted with."
        )
    tensors = [torch.tensor(array).view_as(old) for array, old in zip(weights, state.values(), strict=True)]
    process.load_state_dict(dict(zip(state, tensors, strict=True)))
