"""The PyTorch back end. Importing it without PyTorch says how to install it."""

from debolt.errors import InputError

try:
    import torch
except ImportError:
    raise InputError('a device needs PyTorch. In debolt\'s folder, run: pip install ".[torch]"') from None


def checked_device(name: str | None) -> torch.device:
    try:
        device = torch.device(str(name))
        torch.zeros(1, dtype=torch.float64, device=device).cpu()
    except (AssertionError, ImportError, NotImplementedError, RuntimeError, TypeError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(
            f"PyTorch can't use the device {name!r} ({cause}). Leave the device out to use the CPU."
        ) from None
    return device
