"""The gradient, the loop, and its validation."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d
from scipy.stats import norm

from conftest import TORCH_DEVICE, clustered_bits, clustered_points, machine
from debolt import BoltzmannMachine, DivergenceError, Flip, Gaussian, Hamming, InputError, SquaredError
from debolt.channels import Exact
from debolt.core import loop
from debolt.core.kinds import ColumnKinds
from debolt.core.observations import Observations
from debolt.priors.boltzmann.learning import gradient as gradients
from debolt.priors.boltzmann.learning import learner as learners
from debolt.priors.boltzmann.learning.chains import RowChains
from debolt.priors.boltzmann.learning.design import Design
from debolt.priors.boltzmann.learning.learner import BoltzmannLearner
from debolt.priors.boltzmann.learning.training import Fit, new_learner
from debolt.priors.boltzmann.sampling import exact
from debolt.priors.boltzmann.units import gaussian
from debolt.priors.learning.checkpoints import Checkpoint
from debolt.priors.learning.validation import CheckPlan, Split, ValidatedTraining
from debolt.priors.learning.verdicts import Score, Stage, judge
from debolt.runtime import progress
from debolt.runtime.randomness import Stream
from oracles import Reference, bits, frequencies, least_free_energy
from test_sampler import NO_TORCH


def assert_gradient_matches_differences(prior, channel, rows):
    def minus_f(moved):
        tilted = moved.log_tilted_partition(channel.tilt(rows, prior.kinds), Stream(0))
        return tilted.value.mean() - moved.log_partition(Stream(0)).value[0]

    repeated = np.tile(np.arange(len(rows)), 10_000)
    tilted = prior.tilted(Observations(rows, channel, prior.kinds).tilt(repeated))
    chains = RowChains.new(prior.network, 0)
    posterior = tilted.whole(chains.phase(prior.sampler.of(tilted.network), repeated, 10, Stream(0)))
    gradient = gradients.gradient(prior, tilted, posterior, exact.phase(prior.network))
    assert max(np.abs(part).max() for part in gradient) > 0.1
    for index, part in enumerate(gradient):
        for place in np.ndindex(part.shape):
            steps = [np.zeros(other.shape) for other in gradient]
            steps[index][place] = 1e-5
            slope = (
                minus_f(gradients.moved(prior, steps)) - minus_f(gradients.moved(prior, [-step for step in steps]))
            ) / 2e-5
            assert part[place] == pytest.approx(slope, abs=0.012), (index, place)


@pytest.mark.parametrize("noisy", [False, True])
def test_gradient_matches_finite_differences(reference, noisy):
    if reference.binary:
        rows, channel = (
            np.array([[0, 1, 1, 0], [1, 1, 0, 0], [0, 0, 0, 1.0]]),
            Flip(0.1, 0.25) if noisy else Exact(),
        )
    else:
        rows, channel = np.array([[0.3, -1], [2, 1.5], [-1, 0.4]]), Gaussian(0.7 * noisy)
    assert_gradient_matches_differences(machine(reference).prior_, channel, rows)


@pytest.mark.parametrize("orthonormal", [False, True])
@pytest.mark.parametrize("sigma", [0.0, 0.6, np.array([[0.2, 0.9], [0.5, 0], [1, 0.4]])], ids=["clean", "even", "cell"])
def test_gradient_with_a_full_covariance_and_missing_values(orthonormal, sigma):
    prior = machine(Reference.random("gbrbm")).prior_
    axes = np.array([[0.8, 0.6], [-0.6, 0.8]]) + (0 if orthonormal else 0.2)
    prior = replace(
        prior, whitening=replace(prior.whitening, scales=np.array([1.3, 0.7]), axes=axes, orthonormal=orthonormal)
    )
    assert_gradient_matches_differences(prior, Gaussian(sigma), np.array([[0.3, -1], [2, np.nan], [np.nan, 0.4]]))


@pytest.mark.parametrize(
    ("hidden", "device"), [((6,), None), ((6, 3), None), pytest.param((6, 3), TORCH_DEVICE, marks=NO_TORCH, id="torch")]
)
@pytest.mark.usefixtures("no_rough_checks")
def test_binary_loop_reaches_exact_blahut_arimoto(hidden, device):
    rows = machine(Reference.random("rbm", seed=1, scale=2)).sample(5000)
    weights = np.exp(-1.5 * (bits(4)[:, None] != bits(4)).sum(axis=2))
    model = BoltzmannMachine(hidden, Hamming(1.5), random_state=0, device=device, n_steps=600).fit(rows)
    assert -1e-6 < -model.score(rows) - least_free_energy(frequencies(rows), weights) < 0.02


@pytest.mark.parametrize(("hidden", "covariance"), [((4,), "diagonal"), ((4, 2), "full")])
@pytest.mark.usefixtures("no_rough_checks")
def test_gaussian_loop_reaches_exact_blahut_arimoto(hidden, covariance):
    generator = np.random.default_rng(0)
    rows = (generator.choice([-2, 0, 3], 3000, p=[0.5, 0.2, 0.3]) + generator.normal(0, 0.8, 3000)).round(1)
    letters, counts = np.unique(rows, return_counts=True)
    least = least_free_energy(counts / 3000, np.exp(-1.0 * (letters[:, None] - np.linspace(-6, 7, 261)) ** 2))
    model = BoltzmannMachine(hidden, SquaredError(1.0), covariance=covariance, random_state=0).fit(rows[:, None])
    assert -1e-3 < -model.score(rows[:, None]) - least < 0.02


@pytest.mark.usefixtures("no_rough_checks")
def test_clusters_keep_their_weights_where_nothing_can_be_summed():
    clean, prototypes = clustered_bits(3000, 48)
    noisy = Flip(0.1).corrupt(clean, 0)
    worst_errors = []
    for seed in range(3):  # One fit's error in a weight is 0.02 on average, and now and then 0.06.
        model = BoltzmannMachine(noise=Flip(0.1), n_steps=600, random_state=seed).fit(noisy)
        distances = (model.sample(1000)[:, None] != prototypes).mean(axis=2)
        assert model.prior_.starts is None
        assert distances.min(axis=1).mean() < 0.03
        assert (model.denoise(noisy[:500]) != clean[:500]).mean() < 0.002
        worst_errors.append(np.abs(np.bincount(distances.argmin(axis=1)) / 1000 - [0.6, 0.3, 0.1]).max())
    assert np.mean(worst_errors) < 0.04


def with_settings(monkeypatch, **settings):
    design = BoltzmannMachine._design
    monkeypatch.setattr(
        BoltzmannMachine, "_design", lambda self: replace(design(self), settings=design(self).settings | settings)
    )


@pytest.mark.usefixtures("no_rough_checks", "short_anneals")
def test_damping_holds_a_step_to_a_small_change_in_the_weights_of_clusters():
    clean, prototypes = clustered_bits(1000, 60)
    data = Observations(Flip(0.05).corrupt(clean, 0), Exact(), ColumnKinds.all_binary(60))
    fitted, swings = BoltzmannMachine((60,), n_steps=300, random_state=0).fit(data.values).prior_, []
    for cluster_rate in (0.5, 1e9):
        design = Design(settings={"cluster_rate": cluster_rate})
        learner, odds = new_learner(data, design, fitted, 1000, Stream(0)), []
        for step in range(40):
            learner.update(data.tilt(slice(0, 128)), np.arange(128), Stream(step), 1.0, 1.0)
            odds.append(np.diff(learner.prior.log_tilted_partition(Exact().tilt(prototypes, data.kinds), None).value))
        swings.append(np.diff(odds[10:], axis=0).std())
    assert swings[0] < swings[1] / 3


@pytest.mark.usefixtures("no_rough_checks", "short_anneals")
def test_sharper_tilts_at_first_keep_a_wide_machine_from_overruling_the_data(monkeypatch):
    clean = gaussian_filter1d(np.random.default_rng(0).normal(size=(1000, 200)), 25, axis=1) > 0
    noisy, model = Flip(0.25).corrupt(clean, 1), BoltzmannMachine((64,), Flip(0.25), n_steps=300, random_state=0)
    usual = (model.fit(noisy).denoise(noisy[:100]) != clean[:100]).mean()
    with_settings(monkeypatch, sharpened=0.0)
    assert usual < 0.85 * (model.fit(noisy).denoise(noisy[:100]) != clean[:100]).mean()


@pytest.mark.usefixtures("no_rough_checks")
def test_an_l1_penalty_clears_weights_that_fit_noise_and_lets_small_ones_grow(monkeypatch):
    rows = np.hstack([clustered_bits(600, 20)[0], np.random.default_rng(1).integers(0, 2, (600, 20))])

    def sizes(penalty, steps=200):
        with monkeypatch.context() as patch:
            with_settings(patch, l1_penalty=penalty)
            weights = (
                BoltzmannMachine((8,), visible="binary", n_steps=steps, random_state=0).fit(rows).prior_.weights[0]
            )
        return np.abs(weights).reshape(2, -1).mean(axis=1)

    (_, by_chance), (useful, idle) = sizes(0.0), sizes(0.02)
    assert idle < 0.5 * by_chance
    assert useful > 5 * idle
    assert np.array_equal(sizes(1.0, steps=2), sizes(0.0, steps=2))


def test_jitter_keeps_a_machine_from_shrinking_onto_few_rows(monkeypatch):
    generator = np.random.default_rng(0)
    rows, unseen = np.split(generator.normal(size=(360, 80)) * np.geomspace(3, 0.3, 80), [60])
    model = BoltzmannMachine(n_steps=200, random_state=0)
    first, *later = model.fit(rows).history_
    assert min(check.held_out for check in later) > first.held_out - 5
    assert model.score(unseen) > first.held_out - 5
    monkeypatch.setattr(gaussian, "jittered", lambda tilt, *_: tilt)
    assert min(check.held_out for check in model.fit(rows).history_) < first.held_out - 20


def test_held_out_rows_are_never_trained_on(monkeypatch):
    rows, trained, update = Flip(0.1).corrupt(clustered_bits(400, 10)[0], 0), set(), BoltzmannLearner.update
    monkeypatch.setattr(BoltzmannLearner, "update", lambda *args: trained.update(args[2]) or update(*args))
    model = BoltzmannMachine(n_steps=300, random_state=0).fit(rows)
    assert sorted(set(range(400)) - trained) == model.held_out_.tolist()
    assert model.score(rows[model.held_out_]) == pytest.approx(model.history_[-1].held_out, abs=1e-4)


def test_held_out_rows_are_those_of_the_input_under_weights():
    weights = np.arange(40) % 2 * 25
    model = BoltzmannMachine(n_steps=4, random_state=0).fit(clustered_bits(40, 6)[0], sample_weight=weights)
    assert len(model.held_out_) == 50
    assert weights[model.held_out_].all()


def test_partial_fit_takes_each_row_once(monkeypatch):
    seen, update, model = [], BoltzmannLearner.update, BoltzmannMachine(random_state=0)
    monkeypatch.setattr(BoltzmannLearner, "update", lambda *args: seen.extend(args[2]) or update(*args))
    for count in (100, 300, 700, 129):
        seen.clear()
        model.partial_fit(clustered_bits(count, 6)[0])
        assert sorted(seen) == list(range(count))


@pytest.mark.usefixtures("no_rough_checks")
def test_hidden_units_beat_the_wiener_filter():
    clean = clustered_points(3000)
    noisy = Gaussian(1.0).corrupt(clean, 1)
    covariance = np.cov(clean.T)
    wiener = clean.mean(axis=0) + (noisy - clean.mean(axis=0)) @ np.linalg.solve(covariance + np.eye(2), covariance)
    denoised = BoltzmannMachine(noise=Gaussian(1.0), n_steps=500, random_state=0).fit(noisy).denoise(noisy)
    assert np.mean((denoised - clean) ** 2) < 0.4 * np.mean((wiener - clean) ** 2)


@pytest.mark.parametrize("binary", [True, False])
def test_a_wild_learning_rate_is_recovered_from(binary):
    rows = Flip(0.05).corrupt(clustered_bits(1000, 10)[0], 0) if binary else clustered_points(1000)
    model = BoltzmannMachine((6,), learning_rate=300, random_state=0).fit(rows)
    assert "diverged" in [check.verdict for check in model.history_]
    assert model.score(rows) > model.history_[0].training + 0.2


def test_a_fit_that_keeps_diverging_is_an_error():
    with pytest.raises(DivergenceError, match="diverged"):
        BoltzmannMachine(learning_rate=1e15, random_state=0).fit(clustered_points(200))


def history_of_stages(rows, n_steps):
    """Fit with no checks within stages."""
    data = BoltzmannMachine().read_for_fitting(rows).observations
    return Fit.prepare(data, Design(settings={"steps": n_steps}), Stream(0)["fit"]).run(min_checks=0)


def test_hiding_progress_does_not_change_the_history():
    rows = clustered_bits(100, 4)[0]
    model = BoltzmannMachine((2,), n_steps=24, random_state=0)
    history = model.fit(rows).history_
    with progress.hidden():
        assert model.fit(rows).history_ == history
    assert "seen" in [check.verdict for check in history]


def test_rough_checks_do_not_change_the_machine(request, no_exact_sums):
    rows = clustered_bits(100, 4)[0]
    model = BoltzmannMachine((2,), n_steps=8, random_state=0)
    checked = model.fit(rows).prior_.to_arrays()
    assert "seen" in [check.verdict for check in model.history_]
    request.getfixturevalue("no_rough_checks")
    np.testing.assert_equal(model.fit(rows).prior_.to_arrays(), checked)
    assert "seen" not in [check.verdict for check in model.history_]


class MeanLearner:
    """A learner of a column's mean, which has no likelihood and scores itself by squared error."""

    prior = None

    def __init__(self, learning_rate):
        self.learning_rate = learning_rate
        self.mean = np.zeros(1)

    def update(self, tilt, rows, stream, rate, decay):
        self.variance = tilt.continuous.variance
        self.mean = self.mean + rate * self.learning_rate * (tilt.continuous.observed.mean() - self.mean)

    def score(self, data, stream, rough):
        return Score(-np.square(data.loaded().values[:, 0] - self.mean), 0.0, 1.0)

    def snapshot(self):
        return {"mean": self.mean}

    def restore(self, state):
        self.mean = state["mean"]


def rows_around_three():
    return Observations(np.random.default_rng(0).normal(3, 1, (400, 1)), Gaussian(0.5), ColumnKinds.all_continuous(1))


def test_tilts_come_from_the_channel_of_the_state():
    state = loop.State(MeanLearner(0.1), Gaussian(2.0))
    batches = loop.batches(np.arange(400), 50, Stream(0))
    records = list(loop.take_steps(state, rows_around_three(), batches, loop.Schedule(3, 50), range(3), Stream(0)))
    assert [record.steps_done for record in records] == [1, 2, 3]
    assert records[-1].state.learner.variance == pytest.approx(4)


def test_a_learner_is_validated_by_its_own_score():
    data = rows_around_three()
    learner = MeanLearner(learning_rate=4.0)
    schedule = loop.Schedule(200, 50)
    plan = CheckPlan.of(schedule, max_stages=4, min_checks=0)
    training = ValidatedTraining(learner, data, Split.of(data, Stream(0)), schedule, plan, Stream(1))
    checks = [report.check for report in training.run() if report.check]
    assert checks == training.validation.checks
    assert training.validation.verdicts[:3] == ["start", "diverged", "best"]
    assert learner.mean == pytest.approx(3, abs=0.3)


def test_a_stage_that_only_looked_good_is_abandoned(monkeypatch):
    """The first stage is passed, and then nothing that descends from it is."""
    rows, scored, calls = clustered_points(300), learners.likelihood, []

    def score(prior, *args):
        calls.append(prior.weights[0])
        result = scored(prior, *args)
        descends = len(calls) > 2 and np.sum(calls[-1] * calls[1]) > 0.5 * np.sum(calls[1] ** 2)
        return replace(result, rows=result.rows - 1e3 * descends)

    monkeypatch.setattr(learners, "likelihood", score)
    history = history_of_stages(rows, 600)
    assert [check.verdict for check in history[1:4]] == ["best", "diverged", "diverged"]
    assert history[4].step == history[1].step


def test_a_warm_start_that_is_hard_to_score_is_not_taken_for_divergence(monkeypatch):
    rows, scored = clustered_points(300), learners.likelihood
    model = BoltzmannMachine(n_steps=100, random_state=0).fit(rows)
    monkeypatch.setattr(learners, "likelihood", lambda *args: replace(scored(*args), standard_error=50.0))
    model.set_params(warm_start=True).fit(rows)
    assert "diverged" not in [check.verdict for check in model.history_]


def test_a_loss_is_not_excused_by_an_error_that_came_with_it(monkeypatch):
    scored, results = learners.likelihood, []

    def score(*args):
        results.append(scored(*args))
        return replace(results[1], rows=results[1].rows - 0.1, standard_error=1.1) if len(results) == 3 else results[-1]

    monkeypatch.setattr(learners, "likelihood", score)
    history = history_of_stages(clustered_bits(1000, 10)[0], 400)
    assert [check.verdict for check in history[1:3]] == ["best", "unstable"]


@pytest.mark.parametrize(("loss", "verdict"), [(0.01, "level"), (0.3, "unstable")])
def test_the_last_stage_is_dropped_only_for_a_loss_beyond_sampling_error(loss, verdict):
    scatter = np.tile([-1.0, 1.0], 400)  # The mean of either half has a standard error of 0.05.
    first, best, last = (Stage({}, Score(0 * scatter + scores, 0.0, 1.5)) for scores in (-1, 0, scatter - loss))
    assert judge(last, first, best, is_last=True) == verdict


def test_a_gaussian_machine_takes_small_steps_at_first(monkeypatch):
    rates, update = [], BoltzmannLearner.update
    monkeypatch.setattr(BoltzmannLearner, "update", lambda *args: rates.append(args[4]) or update(*args))
    BoltzmannMachine((3,), n_steps=100, random_state=0).fit(clustered_points(300))
    assert np.argmax(rates) == 10
    assert rates[0] < rates[10] / 9


@pytest.mark.usefixtures("no_rough_checks", "short_anneals")
def test_overfitting_is_reined_in():
    rows, unseen = np.split(np.random.default_rng(0).random((700, 30)) < 0.5, [300])
    model = BoltzmannMachine((100,), weight_decay=1e-4, n_steps=700, random_state=0).fit(rows)
    assert "overfitted" in [check.verdict for check in model.history_]
    assert model.likelihood(unseen, effort=0.01).mean > -30 * np.log(2) - 1.5


@pytest.mark.usefixtures("no_rough_checks", "short_anneals")
def test_a_machine_whose_modes_are_misweighed_samples_from_stored_starts():
    rows = np.repeat([[0] * 40, [1] * 40], 100, axis=0)
    model = BoltzmannMachine.from_parameters([np.full((40, 40), 1.0)], [np.full(40, -19.5), np.full(40, -20.0)])
    assert model.sample(200).mean() > 0.99
    model.set_params(warm_start=True, learning_rate=1e-9, n_steps=120, random_state=0).fit(rows)
    assert model.sample(400).mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.usefixtures("no_rough_checks")
def test_one_seed_gives_one_model_whatever_the_threads(binary):
    rows = Flip(0.1).corrupt(clustered_bits(400, 300)[0], 0)
    options = {"noise": Flip(0.1) if binary else Gaussian(0.2), "hidden": (280,), "n_steps": 12, "random_state": 3}
    first, second = (BoltzmannMachine(n_jobs=count, **options).fit(rows) for count in (1, 3))
    assert np.array_equal(first.prior_.weights[0], second.prior_.weights[0])
    assert np.array_equal(first.posterior(rows[:40])[0], second.posterior(rows[:40])[0])


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.usefixtures("no_rough_checks", "short_anneals")
def test_a_resumed_fit_ends_where_an_unbroken_one_does(binary, tmp_path, monkeypatch):
    rows = Flip(0.1).corrupt(clustered_bits(300, 24)[0], 0)
    model = BoltzmannMachine((24,), Flip(0.1) if binary else Gaussian(0.2), n_steps=180, random_state=0)
    unbroken = model.fit(rows).prior_.to_arrays()
    update, path = BoltzmannLearner.update, tmp_path / "checkpoint"

    def interrupted(learner, *args):
        if learner.updates == 130:
            raise KeyboardInterrupt
        update(learner, *args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(BoltzmannLearner, "update", interrupted)
        model.fit(rows, checkpoint=path)
    with pytest.raises(InputError, match="other data"):
        model.fit(rows[1:], checkpoint=path, resume=True)
    with pytest.raises(InputError, match=r"other options \(n_steps\)"):
        BoltzmannMachine(**model.get_params(deep=False) | {"n_steps": 9}).fit(rows, checkpoint=path, resume=True)
    stages = []
    monkeypatch.setattr(Checkpoint, "write", lambda self, learner, validation: stages.append(validation.stage))
    resumed = model.fit(rows, checkpoint=path, resume=True).prior_.to_arrays()
    assert stages == [3]
    assert all(np.array_equal(resumed[name], unbroken[name]) for name in unbroken)


def test_partial_fit_learns_from_batches():
    clean = clustered_bits(30_000, 12)[0]
    noisy, model = Flip(0.1).corrupt(clean, 0), BoltzmannMachine(noise=Flip(0.1), random_state=0)
    for batch in np.split(noisy, 30):
        model.partial_fit(batch)
    assert (model.denoise(noisy[:1000]) != clean[:1000]).mean() < 0.035


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_machine_that_goes_on_is_not_trained_on_outliers(method, monkeypatch):
    rows = np.random.default_rng(0).normal(size=(150, 2))
    model = BoltzmannMachine((2,), n_steps=4, warm_start=True, random_state=0).fit(rows)
    rows[:3, 0] = 1e4
    largest_values = []
    update = BoltzmannLearner.update

    def noting_values(learner, tilt, *args):
        largest_values.append(tilt.continuous.observed.max())
        update(learner, tilt, *args)

    monkeypatch.setattr(BoltzmannLearner, "update", noting_values)
    getattr(model, method)(rows)
    assert max(largest_values) < 10


@pytest.mark.parametrize("source", ["warm start", "partial_fit", "callback"])
def test_no_centroid_that_is_given_out_rests_on_few_rows(source):
    rows = np.random.default_rng(0).integers(0, 2, (18, 12))
    model = BoltzmannMachine((4,), visible="binary", n_steps=20, warm_start=True, random_state=0).fit(rows)
    if source == "warm start":
        model.fit(rows)
    elif source == "partial_fit":
        model.set_params(batch_size=2).partial_fit(rows)
    else:
        copies = []
        model.set_params(callback=lambda copy, check: copies.append(copy)).fit(rows)
        model = copies[-1]
    centroids = model.prior_.centroids
    _, distinct = np.unique(centroids.means, axis=0, return_inverse=True)
    assert np.bincount(distinct, centroids.weights).min() * len(rows) >= 5


@pytest.mark.usefixtures("no_rough_checks")
def test_a_gaussian_source_stays_gaussian():
    rows = np.random.default_rng(0).normal(3, np.hypot(2, 1), (5000, 1))
    model, grid = BoltzmannMachine(noise=Gaussian(1.0), n_steps=700, random_state=0).fit(rows), np.linspace(-1, 7, 9)
    np.testing.assert_allclose(model.score_samples(grid[:, None], noise=None), norm.logpdf(grid, 3, 2), atol=0.15)
