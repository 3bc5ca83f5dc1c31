"""Where weights live and chains run: compiled kernels on the processor, or PyTorch on a device."""

from importlib import import_module

from debolt.priors.boltzmann.backends.base import Sampler
from debolt.priors.boltzmann.network import Network
from debolt.runtime.errors import InputError


def sampler_for(network: Network, device: str | None) -> Sampler:
    """Make a sampler of a network that runs on this PyTorch device, or in the compiled kernels if it is None."""
    if device is None:
        from debolt.priors.boltzmann.backends.compiled import CompiledSampler  # Numba is slow to load.

        return CompiledSampler(network)
    try:
        back_end = import_module("debolt.priors.boltzmann.backends.pytorch")
    except ImportError:
        raise InputError('a device needs PyTorch. In debolt\'s folder, run: pip install ".[torch]"') from None
    return back_end.TorchSampler(network, device)
