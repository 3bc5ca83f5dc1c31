"""Noises and distortions. Each gives the tilt for a batch of observed rows."""

from debolt.channels.base import Channel, Observations
from debolt.channels.binary import ExactBits, Flip, Hamming
from debolt.channels.real import Gaussian, SquaredError

__all__ = ["Channel", "ExactBits", "Flip", "Gaussian", "Hamming", "Observations", "SquaredError"]
