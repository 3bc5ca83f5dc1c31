"""Where weights live and chains run: compiled kernels on the processor, or PyTorch on a device."""

from debolt.priors.boltzmann.backends.base import Sampler
from debolt.priors.boltzmann.network import Network
from debolt.runtime.extras import require


def sampler_for(network: Network, device: str | None) -> Sampler:
    """Make a sampler of a network that runs on this PyTorch device, or in the compiled kernels if it is None."""
    if device is None:
        from debolt.priors.boltzmann.backends.compiled import CompiledSampler  # Numba is slow to load.

        return CompiledSampler(network)
    require("torch", "a device")
    from debolt.priors.boltzmann.backends.pytorch import TorchSampler

    return TorchSampler(network, device)
