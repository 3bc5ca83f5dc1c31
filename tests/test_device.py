"""Training on the PyTorch back end. `test_sampler.py` holds its chains to the same contract as Numba's."""

import sys
from dataclasses import replace

import numpy as np
import pytest

from conftest import TORCH_DEVICE, clustered_bits, clustered_points, machine
from debolt import BoltzmannMachine, Flip, Gaussian, InputError, load
from debolt.channels import Exact, observe
from debolt.core.kinds import ColumnKinds
from debolt.core.observations import Observations
from debolt.priors.boltzmann.backends import sampler_for
from debolt.priors.boltzmann.learning.design import Design
from debolt.priors.boltzmann.learning.training import new_learner
from debolt.runtime.randomness import Stream
from oracles import Reference

torch = pytest.importorskip("torch")
pytorch = pytest.importorskip("debolt.priors.boltzmann.backends.pytorch")

REAL_ROWS = np.array([[0.3, -1], [2, np.nan], [-1, 0.4]])
CELL_ERRORS = np.array([[0.2, 0.9], [0.5, 0], [1, 0.4]])
REPEATS = 8000


@pytest.fixture(autouse=True)
def strict_device(monkeypatch):
    """Makes the CPU as fussy as a GPU: no tensor may be made elsewhere, or be mixed with a NumPy array."""
    monkeypatch.setattr(torch.Tensor, "__array__", lambda *_, **__: pytest.fail("a tensor was used as an array"))
    with torch.device("meta"):
        yield


def learner_on(device, data, fitted, seed=0, **settings):
    return new_learner(data, Design((5, 3), device=device, settings=settings), fitted, len(data), Stream(seed))


def assert_gradients_agree(prior, channel, rows):
    """The compiled one is itself held to finite differences."""
    data, everything = Observations(np.tile(rows, (REPEATS, 1)), channel, prior.kinds), np.arange(REPEATS * len(rows))
    host, device = (
        learner_on(device, data, prior, row_sweeps=20).gradient(data.tilt(), everything, Stream(1))[0]
        for device in (None, TORCH_DEVICE)
    )
    assert max(np.abs(part).max() for part in host) > 0.1
    for wanted, part in zip(host, device, strict=True):
        np.testing.assert_allclose(part.numpy(force=True), wanted, atol=0.015)


@pytest.mark.parametrize("noisy", [False, True])
def test_gradients_agree(reference, noisy):
    if reference.binary:
        rows, channel = np.array([[0, 1, 1, 0], [1, np.nan, 0, 0]]), Flip(0.1, 0.25) if noisy else Exact()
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


@pytest.mark.usefixtures("no_rough_checks")
def test_it_denoises_as_well_as_numba_and_its_models_move(tmp_path):
    clean = clustered_points(1500)
    noisy = Gaussian(1.0).corrupt(clean, 1)
    model = BoltzmannMachine((6,), Gaussian(1.0), n_steps=300, random_state=0)
    wanted = np.mean((model.fit(noisy).denoise(noisy) - clean) ** 2)
    model.set_params(device=TORCH_DEVICE).fit(noisy).save(tmp_path / "model")
    assert np.mean((model.denoise(noisy) - clean) ** 2) < 1.1 * wanted
    assert load(tmp_path / "model").score(noisy) == pytest.approx(model.score(noisy))


def test_both_back_ends_take_the_same_steps():
    """Clean rows of a machine this small have an exact gradient, so only rounding can part them."""
    data = Observations(clustered_bits(64, 4)[0], Exact(), ColumnKinds.all_binary(4))
    host, device = (
        learner_on(device, data, machine(Reference.random("rbm")).prior_) for device in (None, TORCH_DEVICE)
    )
    before = host.prior.weights[0]
    for learner in (host, device):
        for step in range(30):
            learner.update(data.tilt(), np.arange(64), Stream(step), 1.0, 1.0)
    assert np.abs(host.prior.weights[0] - before).max() > 0.5
    for name, wanted in host.prior.to_arrays().items():
        np.testing.assert_allclose(device.prior.to_arrays()[name], wanted, atol=2e-3, err_msg=name)


@pytest.mark.parametrize("default", [torch.float64, torch.float16])
def test_the_default_dtype_changes_nothing(default):
    """The machine has every kind of unit, and its rows differ in their missing values."""
    generator = np.random.default_rng(0)
    weights = [generator.normal(0, 0.5, (6, 20)), generator.normal(0, 0.5, (20, 3))]
    biases = [np.zeros(6), np.zeros(20), np.zeros(3)]
    model = BoltzmannMachine.from_parameters(weights, biases, sigma=1.0, states=[2, 3, 0, 0], device=TORCH_DEVICE)
    rows = np.array([[1, 2, 0.3, np.nan], [np.nan, 0, -1, 0.5]])
    data = observe(rows, None, model.prior_.kinds)

    def results():
        pytorch._float_on.cache_clear()
        learner = learner_on(TORCH_DEVICE, data, model.prior_)
        for step in range(2):
            learner.update(data.tilt(), np.arange(2), Stream(step), 1.0, 1.0)
        sampler = sampler_for(model.prior_.tilted(data.tilt()).network, TORCH_DEVICE)
        state = sampler.start(4, Stream(0))
        run = sampler.sweep(state, 4, Stream(1), np.array([1, 0.5]), averaged=2)
        return learner.snapshot(), state, run.probabilities

    wanted = results()
    torch.set_default_dtype(default)
    try:
        found = results()
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_equal(found, wanted)


def test_a_snapshot_carries_training_on_exactly_and_suits_either_back_end():
    data = Observations(clustered_points(64), Gaussian(0.5), ColumnKinds.all_continuous(2))
    first, second, host = (learner_on(device, data, None) for device in (TORCH_DEVICE, TORCH_DEVICE, None))

    def step(learner, numbers):
        for number in numbers:
            learner.update(data.tilt(), np.arange(64), Stream(number), 1.0, 1.0)
        return learner.snapshot()

    host.restore(step(first, range(6)))
    second.restore(host.snapshot())
    np.testing.assert_equal(step(second, range(6, 12)), step(first, range(6, 12)))


def test_a_wild_learning_rate_is_recovered_from():
    rows = clustered_points(1000)
    model = BoltzmannMachine((6,), learning_rate=300, n_steps=300, device=TORCH_DEVICE, random_state=0).fit(rows)
    assert "diverged" in [check.verdict for check in model.history_]
    assert model.score(rows) > model.history_[0].training + 0.2


def test_an_absent_device_and_a_missing_extra_say_what_to_do(monkeypatch):
    with pytest.raises(InputError, match="Leave the device out"):
        BoltzmannMachine(device="cuda:99").fit([[0, 1]])
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=r'pip install "\.\[torch\]"'):
        BoltzmannMachine(device="cpu").fit([[0, 1]])


@pytest.mark.usefixtures("no_rough_checks", "short_anneals")
def test_a_gaussian_machine_too_large_to_sum_has_its_samples_checked(no_exact_sums):
    rows = clustered_points(300)
    model = BoltzmannMachine((6,), n_steps=100, tempering=False, random_state=0, device=TORCH_DEVICE).fit(rows)
    assert model.set_params(device=None).score(rows) > model.history_[0].training + 1
