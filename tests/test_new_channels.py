"""Channels that debolt doesn't know work with every prior that suits them, with no change to the package."""

from functools import partial

import numpy as np
import pytest
from scipy.stats import norm

from conftest import clustered_bits, clustered_points
from debolt import BoltzmannMachine, Gaussian, Mixture, ProbabilityTable
from debolt.channels import Channel
from debolt.core.factors import BinaryTilt, ContinuousTilt
from debolt.core.kinds import Kind
from debolt.core.tilt import Tilt


class Gain(Channel):
    """x = 3 (y + noise)."""

    kinds = (Kind.CONTINUOUS,)

    def check(self, observed, kinds):
        pass

    def tilt(self, observed, kinds):
        constant = np.full(len(observed), -observed.shape[1] * np.log(3))
        return Tilt.of(ContinuousTilt.of(observed / 3, 1.0), constant)

    def describe(self):
        return "a gain of 3"


class Analogue(Channel):
    """A bit read as a voltage: x = y + noise of standard deviation ½."""

    kinds = (Kind.BINARY,)

    def check(self, observed, kinds):
        pass

    def tilt(self, observed, kinds):
        off = norm.logpdf(observed, 0, 0.5)
        on = norm.logpdf(observed, 1, 0.5)
        nowhere = np.zeros(observed.shape, bool)
        return Tilt.of(BinaryTilt(on - off, nowhere, nowhere), np.maximum(off, on).sum(axis=1))

    def describe(self):
        return "an analogue readout"


@pytest.mark.parametrize("kind", [partial(BoltzmannMachine, (6,)), Mixture], ids=["machine", "mixture"])
def test_a_channel_for_real_values(kind):
    clean = clustered_points(1000)
    observed = 3 * Gaussian(1.0).corrupt(clean, 0)
    assert np.mean((kind(noise=Gain(), random_state=0).fit(observed).denoise(observed) - clean) ** 2) < 0.5


@pytest.mark.parametrize("kind", [partial(BoltzmannMachine, n_steps=500), Mixture, ProbabilityTable])
def test_a_channel_for_bits(kind):
    clean, prototypes = clustered_bits(1500, 8)
    observed = clean + np.random.default_rng(1).normal(0, 0.5, clean.shape)
    joint = np.array([0.6, 0.3, 0.1]) * norm.pdf(observed[:, None], prototypes, 0.5).prod(axis=2)
    model = kind(noise=Analogue(), random_state=0).fit(observed)
    assert (model.denoise(observed) != clean).mean() < (prototypes[joint.argmax(axis=1)] != clean).mean() + 0.015
    assert model.score(observed) == pytest.approx(np.log(joint.sum(axis=1)).mean(), abs=0.08)
