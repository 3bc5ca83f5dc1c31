"""The check that PyTorch can use a device. Import it only once PyTorch is known to be installed."""

import torch

from debolt.runtime.errors import InputError


def checked_device(name: str) -> torch.device:
    """Give a device, once it is known that it works and has float64."""
    try:
        zero = torch.zeros(1, dtype=torch.float64, device=name)
        zero.cpu()
    except (AssertionError, ImportError, NotImplementedError, RuntimeError, TypeError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(
            f"PyTorch can't use the device {name!r} ({cause}). Leave the device out to use the CPU."
        ) from None
    return zero.device
