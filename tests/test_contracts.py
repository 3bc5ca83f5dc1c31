"""Every prior works with every channel that suits it, whether debolt defines them or its user does."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from debolt import (
    BoltzmannMachine,
    Confusion,
    CustomNoise,
    Denoiser,
    Flip,
    Gaussian,
    InputError,
    Laplace,
    Mixture,
    NeuralPrior,
    Poisson,
    load,
)
from debolt.channels import Distortion
from debolt.channels.density import Density
from debolt.channels.learnt import Learnt
from debolt.channels.swaps import Swaps
from debolt.core import storage
from debolt.core.channel import CHANNELS
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.prior import Prior
from debolt.priors.estimator import PriorEstimator
from debolt.priors.registry import estimators
from debolt.runtime.arrays import Array

ROWS = 150
COLUMNS = 4


class Logistic(Density):
    """Added logistic noise, written as docs/architecture.md says."""

    name = "logistic"

    def __init__(self, scale):
        self.scale = scale

    def check(self, observed, kinds):
        if np.min(self.scale) <= 0:
            raise InputError("a logistic scale must be positive")

    def log_likelihood(self, observed, clean):
        distance = np.abs(observed - clean) / self.scale
        return -distance - 2 * np.log1p(np.exp(-distance)) - np.log(self.scale)

    def rough(self, observed):
        return observed, np.square(np.pi * self.scale) / 3

    def draw(self, clean, kinds, generator):
        return clean + generator.logistic(0, self.scale, clean.shape)

    def describe(self):
        return f"logistic, scale {self.scale}"


@dataclass(frozen=True)
class Prototypes(Prior):
    """Equally likely rows. It can only sample, so its moments are the default's, and it has no likelihood."""

    kinds: ColumnKinds
    rows: Array

    def sample(self, count, stream):
        return stream.generator().choice(self.rows, count)

    def sample_posterior(self, tilt, stream, count):
        log_weights = self.log_weights(tilt)
        picks = (log_weights + stream.generator().gumbel(size=(count, *log_weights.shape))).argmax(axis=2)
        return self.rows[picks]

    def log_weights(self, tilt):
        """Of each prototype, for each row."""
        total = np.zeros((len(tilt), len(self.rows)))
        for kind, factor in tilt.factors.items():
            values = self.rows[:, self.kinds.columns(kind)]
            if kind is Kind.CONTINUOUS:
                squares = np.square(factor.observed[:, None] - values) / (factor.cell_variance[:, None] + 1e-6)
                total -= np.sum(squares * factor.seen[:, None], axis=2) / 2
            else:
                weights = factor.weights[:, np.arange(values.shape[1]), values.astype(int)]
                total += np.log(weights + 1e-12).sum(axis=2)
        return total


class Medoids(PriorEstimator):
    """The two observed rows that explain all the others best."""

    name = "medoids"
    prior_type = Prototypes

    def learn(self, data, stream):
        tilt = data.tilt()
        likeliest = {kind: factor.flat_moments[0] for kind, factor in tilt.factors.items()}
        rows = data.kinds.interleave(likeliest).astype(float)
        rows[:, data.kinds.is_binary] = rows[:, data.kinds.is_binary].round()
        fits = Prototypes(data.kinds, rows[:60]).log_weights(tilt)
        pairs = np.maximum(fits[:, :, None], fits[:, None]).sum(axis=0)
        return Prototypes(data.kinds, rows[list(np.unravel_index(pairs.argmax(), pairs.shape))])


def student_t(observed, clean):
    return -3 * np.log1p(np.square(observed - clean) / 5)


BINARY = ([0, 1, 0, 1], [1, 0, 1, 0])
CATEGORICAL = ([0, 1, 2, 0], [2, 0, 1, 1])
CONTINUOUS = ([20, 40] * 2, [40, 20] * 2)
MATRIX = np.array([[0.88, 0.08, 0.04], [0.04, 0.88, 0.08], [0.08, 0.04, 0.88]])
CASES = {
    "flip": (Flip(0.08), BINARY),
    "confusion": (Confusion(MATRIX, [0, 1, 2]), CATEGORICAL),
    "gaussian": (Gaussian(1.5), CONTINUOUS),
    "laplace": (Laplace(1.0), CONTINUOUS),
    "poisson": (Poisson(0.1, 0.2), CONTINUOUS),
    "logistic": (Logistic(0.8), CONTINUOUS),
    "custom": (
        CustomNoise(student_t, lambda clean, generator: clean + generator.standard_t(5, clean.shape)),
        CONTINUOUS,
    ),
}


def tables(case):
    noise, prototypes = CASES[case]
    clean = np.array(prototypes)[np.arange(ROWS) % 2]
    names = list("abcd")
    return pd.DataFrame(clean, columns=names), pd.DataFrame(noise.corrupt(clean, random_state=0), columns=names)


def error(table, clean, case):
    if CASES[case][1] is CONTINUOUS:
        return np.square(table - clean).to_numpy().mean()
    return (table != clean).to_numpy().mean()


def test_every_noise_has_a_case():
    ours = {name: law for name, law in CHANNELS.items() if law.__module__.startswith("debolt")}
    assert {name for name, law in ours.items() if not issubclass(law, Distortion | Learnt)} <= CASES.keys()


@pytest.mark.filterwarnings("ignore:.*lists rows of the data")
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    "prior", sorted(name for name, cls in estimators().items() if cls.__module__.startswith(("debolt", __name__)))
)
@pytest.mark.usefixtures("no_rough_checks")
def test_a_prior_and_a_channel_denoise_are_saved_and_are_described(debolt, prior, case):
    noise, prototypes = CASES[case]
    clean, noisy = tables(case)
    small = {"boltzmann": BoltzmannMachine((4,), n_steps=100, learning_rate=0.05), "mixture": Mixture(2)}
    if prior == "neural":
        pytest.importorskip("torch")
        small[prior] = NeuralPrior(width=8, n_steps=30)
    denoiser = Denoiser(noise, small.get(prior, prior), random_state=0)
    if prior == "table" and prototypes is not BINARY:
        with pytest.raises(InputError, match="all 0 and 1"):
            denoiser.fit(noisy)
        return
    if prior == "factor" and case in ("flip", "confusion"):
        with pytest.raises(InputError, match="needs continuous columns"):
            denoiser.fit(noisy)
        return

    assert error(denoiser.fit_transform(noisy), clean, case) < 0.8 * error(noisy, clean, case)
    assert denoiser.noise_fits_
    assert np.shape(denoiser.sample(3)) == (3, COLUMNS)

    denoiser.save("model")
    reopened = Denoiser.around(load("model"), noise=noise if case == "custom" else None)
    pd.testing.assert_frame_equal(reopened.transform(noisy[:10]), denoiser.transform(noisy[:10]))
    summary = debolt("info", "model").stdout
    assert (denoiser.model_.description or prior) in summary
    assert ("must be given again" if case == "custom" else noise.describe()) in summary


def test_the_command_line_knows_a_new_noise_and_a_new_prior_by_name(debolt):
    clean, noisy = tables("logistic")
    noisy.to_csv("in.csv", index=False)
    result = debolt("denoise", "in.csv", "-o", "out.csv", "--noise", "logistic:0.8", "--prior", "medoids")
    assert "Model: continuous medoids." in result.stderr
    assert error(pd.read_csv("out.csv"), clean, "logistic") < 0.8 * error(noisy, clean, "logistic")


def test_a_prior_with_no_likelihood_says_so():
    _, noisy = tables("flip")
    with pytest.raises(InputError, match="has no likelihood"):
        Medoids(Flip(0.08)).fit(noisy).score(noisy)


def test_a_name_that_is_taken_is_refused():
    with pytest.raises(TypeError, match="can't be named 'gaussian'"):
        type("Impostor", (Logistic,), {"name": "gaussian"})
    assert CHANNELS["gaussian"] is Gaussian


def test_a_matrix_the_wrong_way_round_is_refused():
    class Turned(Swaps):
        def confusion(self, kinds):
            return np.tile([[1, 0], [0.2, 0.8]], (len(kinds), 1, 1))

    with pytest.raises(InputError, match="must sum to 1"):
        Mixture(1, Turned()).fit(tables("flip")[1])


def test_a_record_is_stored_whole_or_refused():
    @dataclass
    class Parts:
        arrays: dict[str, Array]
        title: object = None

    stored = storage.to_arrays(Parts({"low": np.zeros(2), "high": np.ones(2)}))
    np.testing.assert_equal(storage.from_arrays(Parts, stored).arrays, {"low": np.zeros(2), "high": np.ones(2)})
    with pytest.raises(TypeError, match="'title' can't be stored"):
        storage.to_arrays(Parts({}, "text"))
