"""scikit-learn's conventions, awkward data, and bad input, for every prior."""

import numpy as np
import pytest
from scipy.special import logit
from sklearn.datasets import load_digits, load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from conftest import clustered_bits, clustered_points
from debolt import BoltzmannMachine, Flip, Gaussian, InputError, Mixture, ProbabilityTable, SquaredError, load

SHUFFLED = "the check shuffles the rows, and which rows are held out and batched together follows their order"
CANNOT_APPLY = {
    "check_sample_weight_equivalence_on_dense_data": SHUFFLED,
    "check_sample_weight_equivalence_on_sparse_data": SHUFFLED,
}
QUICK = {"boltzmann": lambda **options: BoltzmannMachine(n_steps=150, **options), "mixture": Mixture}


@pytest.fixture(params=QUICK)
def make(request):
    return lambda **options: QUICK[request.param](random_state=0, **options)


@parametrize_with_checks(
    [BoltzmannMachine((3,), n_steps=4), Mixture(1)],
    expected_failed_checks=lambda model: CANNOT_APPLY if isinstance(model, BoltzmannMachine) else {},
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.usefixtures("no_rough_checks", "short_anneals")
def test_it_stands_in_for_bernoulli_rbm():
    pixels, labels = load_digits(return_X_y=True)
    machine = BoltzmannMachine((48,), visible="binary", n_steps=600, random_state=0)
    pipeline = make_pipeline(machine, LogisticRegression(C=10, max_iter=1000)).fit(pixels[:1200] / 16, labels[:1200])
    assert pipeline.score(pixels[1200:] / 16, labels[1200:]) > 0.87


def test_grid_search_finds_the_noise_that_explains_the_data():
    noisy = Flip(0.05).corrupt(clustered_bits(600, 10)[0], 0)
    search = GridSearchCV(Mixture(3, Flip(0.1), random_state=0), {"noise__up": [0.05, 0.3]}, cv=2).fit(noisy)
    assert search.best_params_ == {"noise__up": 0.05}


@pytest.mark.parametrize(("scale", "origin"), [(1, 1e9), (np.array([1e-6, 1e6]), 5)])
@pytest.mark.usefixtures("no_rough_checks")
def test_units_make_no_difference(make, scale, origin):
    noisy = Gaussian(1.0).corrupt(clustered_points(600), 0)
    plain = make(noise=Gaussian(1.0)).fit(noisy)
    moved = make(noise=Gaussian(scale)).fit(noisy * scale + origin)
    assert np.abs((moved.denoise(noisy * scale + origin) - origin) / scale - plain.denoise(noisy)).mean() < 0.03
    assert moved.score(noisy * scale + origin) + np.log(scale * np.ones(2)).sum() == pytest.approx(
        plain.score(noisy), abs=0.02
    )


@pytest.mark.parametrize(("noise", "rows"), [(None, 1), (Gaussian(0.5), 1), (None, 5), (Gaussian(0.5), 200)])
def test_constant_blank_and_duplicate_columns_and_few_rows(make, noise, rows):
    values = np.repeat(np.random.default_rng(0).normal(size=(rows, 8)), 2, axis=0)
    values[:, 0], values[:, 1], values[:, 2] = 7.5, np.nan, values[:, 3]
    for data in (values, np.delete(values, 1, axis=1)):
        model = make(noise=noise).fit(data)
        assert (np.isfinite(model.denoise(data)) == ~np.isnan(data)).all()
        assert np.isfinite(model.score(data))
        np.testing.assert_allclose(model.denoise(data)[:, 0], 7.5, atol=0.3)
        np.testing.assert_allclose(np.median(model.sample(200)[:, 0]), 7.5, atol=0.3)


@pytest.mark.parametrize("kind", [*QUICK.values(), ProbabilityTable])
def test_a_flip_rate_of_zero_keeps_bits_and_fills_blanks(kind):
    clean = clustered_bits(500, 12)[0]
    clean[:, 0] = 1
    rows = np.where(np.random.default_rng(0).random(clean.shape) < 0.1, np.nan, clean)
    rows[:, 1] = np.nan
    denoised = kind(noise=Flip(0), random_state=0).fit(rows).denoise(rows)
    assert np.array_equal(denoised[~np.isnan(rows)], clean[~np.isnan(rows)])
    assert (denoised != clean)[:, 2:].mean() < 0.002


def test_error_bars_belong_to_the_data(make):
    clean = clustered_points(1000)
    errors = np.random.default_rng(1).uniform(0.2, 1.5, (1000, 2))
    noisy = Gaussian(errors).corrupt(clean, 2)
    model = make().fit(noisy, errors=errors)
    assert np.mean((model.denoise(noisy, errors=errors) - clean) ** 2) < 0.65 * np.mean(errors**2)
    with pytest.raises(InputError, match="error bars"):
        model.denoise(noisy)
    with pytest.raises(InputError, match="shape"):
        model.denoise(noisy, errors=errors[:5])


def test_shapes_come_back_as_they_came(make):
    assert make().fit(np.random.default_rng(0).normal(size=(30, 2, 3))).sample(4).shape == (4, 2, 3)


def test_few_rows_leave_a_mixture_honest_about_its_doubt():
    clean = load_iris().data
    noisy = Gaussian(0.3).corrupt(clean, 0)
    model = Mixture(noise=Gaussian(0.3), random_state=0).fit(noisy)
    mean, spread = model.posterior(noisy)
    assert (np.abs(mean - clean) < 1.96 * spread).mean() > 0.92
    assert model.score(clean, noise=None) > Mixture(random_state=0).fit(noisy).score(clean) + 0.2


def test_weights_count_as_repeats(make):
    rows = clustered_bits(40, 6)[0]
    weights = np.arange(40) % 4
    weighted = make().fit(rows, sample_weight=weights)
    repeated = make().fit(np.repeat(rows, weights, axis=0))
    np.testing.assert_allclose(weighted.score_samples(rows), repeated.score_samples(rows))


@pytest.mark.parametrize(
    ("noise", "rows", "message"),
    [
        (Flip(0.1), [[0, 0.5], [1, 0]], "column 2 holds 0.5"),
        (Flip(0.6, 0.4), [[0, 1]], "says nothing"),
        (Flip(-0.1), [[0, 1]], "negative"),
        (Flip([0.1] * 3), [[0, 1]], "3 values, but the data has 2 columns"),
        (Gaussian(-1), [[0, 1]], "negative"),
        (Gaussian(25), [[0, 1], [0.5, 0.2]], "own units"),
        (SquaredError(0), [[0, 1]], "beta must be a positive"),
        (None, [[0, np.inf]], "infinite"),
        (None, np.zeros((0, 3)), "no rows"),
        (None, [[np.nan, np.nan]], "missing"),
        (0.1, [[0, 1]], "Flip"),
    ],
)
def test_bad_input_is_named(make, noise, rows, message):
    with pytest.raises(InputError, match=message):
        make(noise=noise).fit(rows)


def test_a_small_beta_is_never_refused_for_its_units(make):
    rows = clustered_points(100)
    np.testing.assert_allclose(
        make(noise=SquaredError(1e-5)).fit(rows).denoise(rows), np.tile(rows.mean(axis=0), (100, 1)), atol=0.5
    )


def test_a_machine_past_the_limits_is_refused_at_once():
    with pytest.raises(InputError, match="too large"):
        BoltzmannMachine((10**9,)).fit([[0, 1]])


def test_a_machine_takes_validation_rows_and_a_callback(debolt):
    rows = (np.random.default_rng(0).random((500, 4)) < 0.3).repeat(4, axis=1).reshape(500, 4, 4)
    seen = []
    model = BoltzmannMachine((5,), n_steps=240, visible="binary", random_state=0).fit(rows[:400], X_val=rows[400:])
    assert len(model.history_) > 20
    assert model.history_[-1].held_out == pytest.approx(model.score(rows[400:]), abs=1e-3)

    def watch(machine, check):
        seen.append((check.held_out, machine.score(rows[400:])))
        return check.step >= 50

    stopped = BoltzmannMachine(**model.get_params() | {"callback": watch}).fit(rows[:400], X_val=rows[400:])
    assert stopped.history_ == model.history_[: len(seen)] and stopped.history_[-1].step == 50
    np.testing.assert_allclose(*np.transpose(seen), atol=1e-3)
    stopped.save("m.safetensors")
    assert load("m.safetensors").history_ == stopped.history_
    debolt("info", "m.safetensors", "--plot", "m.png")
    assert (debolt.folder / "m.png").stat().st_size > 5000


def test_a_fit_that_is_stopped_at_a_high_rate_is_near_the_source():
    weights = np.random.default_rng(0).normal(size=(30, 3))
    source = BoltzmannMachine.from_parameters([weights], [-weights.sum(axis=1) / 2, -weights.sum(axis=0) / 2])
    model = BoltzmannMachine((4,), n_steps=24_000, batch_size=8, random_state=0)
    model.set_params(callback=lambda _, check: check.step >= 2000).fit(source.sample(20_000, 0))
    assert model.score(rows := source.sample(3000, 1)) > source.score(rows) - 0.06


@pytest.mark.parametrize("bits", [True, False])
def test_components_are_what_a_row_adds_to_the_hidden_log_odds(bits):
    rows = np.random.default_rng(0).normal(size=(200, 3)) @ [[1, 2, 0], [0, 1, 1], [0, 0, 3]]
    model = BoltzmannMachine((2,), n_steps=30, random_state=0).fit(rows > 0 if bits else rows)
    log_odds = logit(model.transform(np.eye(4, 3)))
    np.testing.assert_allclose(model.components_, (log_odds[:3] - log_odds[3]).T, atol=1e-4)
