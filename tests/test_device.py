"""Training on the PyTorch back end. `test_sampler.py` holds its chains to the same contract as Numba's."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from conftest import clustered_bits, clustered_points, machine
from debolt import BoltzmannMachine, Flip, Gaussian, InputError, load
from debolt.channels import ExactBits, Observations
from debolt.priors.boltzmann.learning import defaults
from debolt.priors.boltzmann.learning.learner import BoltzmannLearner
from debolt.randomness import Stream
from oracles import Reference

torch = pytest.importorskip("torch")

from debolt.priors.boltzmann.pytorch import rows as device_rows  # noqa: E402
from debolt.priors.boltzmann.pytorch.learner import TorchLearner  # noqa: E402

REAL_ROWS = np.array([[0.3, -1], [2, np.nan], [-1, 0.4]])
CELL_ERRORS = np.array([[0.2, 0.9], [0.5, 0], [1, 0.4]])
REPEATS = 8000


@pytest.fixture(autouse=True)
def strict_device(monkeypatch):
    """Makes the CPU as fussy as a GPU: no tensor may be made elsewhere, or be mixed with a NumPy array."""
    monkeypatch.setattr(torch.Tensor, "__array__", lambda *_, **__: pytest.fail("a tensor was used as an array"))
    with torch.device("meta"):
        yield


def assert_gradients_agree(prior, channel, rows):
    """The Numba one is itself held to finite differences."""
    data, gradients = Observations(np.tile(rows, (REPEATS, 1)), channel), []
    for kind, device in ((BoltzmannLearner, None), (TorchLearner, "cpu")):
        start, margin = defaults.resumed_machine(replace(prior, device=device))
        recipe = replace(defaults.recipe_for(start, data, True, 100), ladders=20_000, replicas=2, row_sweeps=20)
        learner = kind(start, recipe, data.shape[0], Stream(0), margin)
        everything = np.arange(data.shape[0])
        gradients.append(learner._gradient(learner.resident(data).tilt(everything), everything, 40, True, Stream(1))[0])
    assert max(np.abs(part).max() for part in gradients[0]) > 0.1
    for wanted, part in zip(*gradients, strict=True):
        np.testing.assert_allclose(part.numpy(), wanted, atol=0.035)


@pytest.mark.parametrize("noisy", [False, True])
def test_gradients_agree(reference, noisy):
    if reference.binary:
        rows, channel = np.array([[0, 1, 1, 0], [1, np.nan, 0, 0]]), Flip(0.1, 0.25) if noisy else ExactBits()
    else:
        rows, channel = REAL_ROWS, Gaussian(0.7 * noisy)
    assert_gradients_agree(machine(reference).prior_, channel, rows)


@pytest.mark.parametrize("orthonormal", [False, True])
@pytest.mark.parametrize("errors", ["even", "cell", "matrix"])
def test_gradients_agree_with_a_full_covariance(orthonormal, errors):
    prior, axes = (
        machine(Reference.random("gbrbm")).prior_,
        np.array([[0.8, 0.6], [-0.6, 0.8]]) + 0.2 * (not orthonormal),
    )
    whitening = replace(prior.whitening, scales=np.array([1.3, 0.7]), axes=axes, orthonormal=orthonormal)
    cells = np.tile(CELL_ERRORS, (REPEATS, 1))
    sigma = {
        "even": 0.6 * whitening.units,
        "cell": cells,
        "matrix": cells[:, None] * cells[:, :, None] + 0.1 * np.eye(2),
    }
    rows = np.nan_to_num(REAL_ROWS) if errors == "even" else REAL_ROWS
    assert_gradients_agree(replace(prior, whitening=whitening), Gaussian(sigma[errors]), rows)


def test_it_denoises_as_well_as_numba_and_its_models_move(tmp_path):
    clean = clustered_points(1500)
    noisy = Gaussian(1.0).corrupt(clean, 1)
    model = BoltzmannMachine(noise=Gaussian(1.0), n_steps=600, random_state=0)
    wanted = np.mean((model.fit(noisy).denoise(noisy) - clean) ** 2)
    model.set_params(device="cpu").fit(noisy).save(tmp_path / "model")
    assert np.mean((model.denoise(noisy) - clean) ** 2) < 1.25 * wanted
    assert load(tmp_path / "model").score(noisy) == pytest.approx(model.score(noisy))


def test_rows_are_sent_once_and_streaming_them_changes_nothing(monkeypatch):
    rows, sent, send = Flip(0.1).corrupt(clustered_bits(500, 8)[0], 0), [], device_rows.on
    monkeypatch.setattr(
        device_rows, "on", lambda device, part, kind: sent.append(part.size) or send(device, part, kind)
    )
    model = BoltzmannMachine(noise=Flip(0.1), n_steps=40, device="cpu", random_state=0)
    kept, cells_sent = model.fit(rows).prior_.weights[0], sum(sent)
    monkeypatch.setattr(device_rows, "_MOST_BYTES", 0)
    np.testing.assert_allclose(model.fit(rows).prior_.weights[0], kept, atol=1e-4)
    assert cells_sent < 5 * rows.size < (sum(sent) - cells_sent) / 4


def test_a_snapshot_carries_training_on_exactly_and_suits_either_back_end():
    data = Observations(clustered_points(64), Gaussian(0.5))
    start, margin = defaults.starting_machine(data, (5, 3), False, True, 1.0, Stream(0))
    recipe = defaults.recipe_for(start, data, True, 64)
    first, second = (TorchLearner(replace(start, device="cpu"), recipe, 64, Stream(seed), margin) for seed in (0, 1))
    host = BoltzmannLearner(start, recipe, 64, Stream(2), margin)

    def step(learner, numbers):
        for number in numbers:
            learner.update(data.tilt(slice(None)), np.arange(64), Stream(number), 1.0, 1.0)
        return learner.snapshot()

    host.restore(step(first, range(6)))
    second.restore(host.snapshot())
    np.testing.assert_equal(step(second, range(6, 12)), step(first, range(6, 12)))


def test_a_wild_learning_rate_is_recovered_from():
    rows = clustered_points(300)
    model = BoltzmannMachine(learning_rate=300, n_steps=150, device="cpu", random_state=0).fit(rows)
    assert "diverged" in [check.verdict for check in model.history_]
    assert model.score(rows) > model.history_[0].training - 0.3


def test_an_absent_device_and_a_missing_extra_say_what_to_do():
    with pytest.raises(InputError, match="Leave the device out"):
        BoltzmannMachine(device="cuda:99").fit([[0, 1]])
    program = "import sys; sys.modules['torch'] = None; import debolt.priors.boltzmann.pytorch"
    assert (
        'pip install ".[torch]"'
        in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    )
