"""Noises and distortions, one a file. A file that is added here is found, and its channel's `name` then works."""

from importlib import import_module
from pkgutil import iter_modules

from debolt.channels.by_column import ByColumn, observe, side_by_side
from debolt.channels.confusion import Confusion
from debolt.channels.custom import CustomNoise
from debolt.channels.distortion import Distortion
from debolt.channels.exact import Exact
from debolt.channels.flip import Flip
from debolt.channels.gaussian import Gaussian
from debolt.channels.hamming import Hamming
from debolt.channels.laplace import Laplace
from debolt.channels.limits import Limits
from debolt.channels.poisson import Poisson
from debolt.channels.squared_error import SquaredError
from debolt.core.channel import Channel

__all__ = [
    "ByColumn",
    "Channel",
    "Confusion",
    "CustomNoise",
    "Distortion",
    "Exact",
    "Flip",
    "Gaussian",
    "Hamming",
    "Laplace",
    "Limits",
    "Poisson",
    "SquaredError",
    "observe",
    "side_by_side",
]

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
