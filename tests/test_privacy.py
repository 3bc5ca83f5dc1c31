"""A model doesn't give away a row. Each test plants a unique one, and searches for it in what would be stored."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from debolt import BoltzmannMachine, Denoiser, Flip, Gaussian, Mixture
from debolt.channels import observe
from debolt.core.kinds import ColumnKinds
from debolt.io.column_kinds import of_exact
from debolt.io.tally import Tally
from debolt.priors.boltzmann.centroids import COUNT, Centroids
from debolt.priors.boltzmann.learning.starts import blended_starts
from debolt.priors.learning.screening import outlier_bounds_of
from debolt.priors.mixture import growth
from debolt.runtime.randomness import Stream

ROWS = 150


def table_with_outlier(kind, seed=0):
    """Return three columns whose first row is like no other."""
    generator = np.random.default_rng(seed)
    rows = generator.normal(size=(ROWS, 3))
    if kind == "far in one column":
        rows[0] = [0.3, 4321.0, -0.2]
    elif kind == "within the bounds":
        rows[0] = [7.0, -7.0, 7.0]
    elif kind == "off the axis":
        rows[:, 1] = rows[:, 0] + 0.05 * rows[:, 1]
        rows[0] = [1.5, -1.5, 0.0]
    else:
        rows = 0.1 * rows + 4 * np.eye(3)[np.arange(ROWS) % 2]
        rows[0] = [2.0, 2.0, 1.0]
    return rows


def observations(rows, noise=None, kinds=None):
    return observe(rows, noise, kinds or ColumnKinds.all_continuous(rows.shape[1]))


def nearest_component(means, covariances, row):
    """Return the row's least Mahalanobis distance."""
    offsets = row - means
    return np.sqrt(np.einsum("ki,kij,kj->k", offsets, np.linalg.inv(covariances), offsets).min())


@pytest.mark.parametrize("kind", ["far in one column", "within the bounds", "off the axis", "between clusters"])
@pytest.mark.parametrize("components", [2, 8])
def test_no_component_holds_or_leans_toward_an_outlier(kind, components):
    rows = table_with_outlier(kind)
    model = Mixture(components, random_state=0).fit(rows)
    responsibilities = model.prior_.responsibilities(observations(rows[1:]).tilt())
    assert responsibilities.sum(axis=1).min() > 4
    # A component of a few rows that had learnt from it would be within about three standard deviations.
    assert nearest_component(model.means_, model.covariances_, rows[0]) > 6
    assert np.linalg.norm(model.sample(5000) - rows[0], axis=1).min() > 1


@pytest.mark.parametrize("kind", ["far in one column", "within the bounds", "off the axis"])
@pytest.mark.parametrize("rows", [20, ROWS])
def test_one_gaussian_is_as_it_would_be_without_the_outlier(kind, rows):
    table = table_with_outlier(kind)[:rows]
    fitted = Mixture(1, random_state=0).fit(table).covariances_[0]
    wanted = Mixture(1, random_state=0).fit(table[1:]).covariances_[0]
    stretches = np.linalg.eigvals(np.linalg.solve(wanted, fitted)).real
    np.testing.assert_allclose(stretches, 1, atol=0.3)


@pytest.mark.parametrize("kind", ["within the bounds", "off the axis"])
@pytest.mark.parametrize("rows", [30, ROWS])
def test_a_mixture_does_not_show_on_which_side_its_outlier_was(kind, rows):
    table = table_with_outlier(kind)[:rows]
    means = Mixture(3, random_state=0).fit(table).means_
    table[0] *= -1
    np.testing.assert_allclose(Mixture(3, random_state=0).fit(table).means_, means)


@pytest.mark.parametrize("kind", ["far in one column", "off the axis"])
def test_a_machine_is_not_stretched_by_an_outlier(kind):
    rows = table_with_outlier(kind)
    samples = BoltzmannMachine(4, n_steps=30, random_state=0).fit(rows).sample(2000)
    stretches = np.linalg.eigvals(np.linalg.solve(np.cov(rows[1:].T), np.cov(samples.T))).real
    assert stretches.max() < 1.5


def test_a_survey_s_file_is_the_same_whatever_its_richest_respondent_earns(tmp_path):
    generator = np.random.default_rng(0)
    age = generator.integers(18, 70, 60)
    survey = pd.DataFrame(
        {
            "age": age,
            "income": (900 * age * generator.lognormal(0, 0.2, 60)).round(2),
            "town": generator.choice(["Hull", "Leeds", "York"], 60),
            "cheated": generator.integers(0, 2, 60),
        }
    )
    files = []
    for income in (1234567.89, 7654321.01):
        survey.loc[0, "income"] = income
        denoiser = Denoiser({"cheated": Flip(1 / 6)}, Mixture(3), random_state=0).fit(survey)
        denoiser.save(tmp_path / "survey.safetensors")
        files.append(load_file(tmp_path / "survey.safetensors"))
        assert denoiser.denoise(survey).loc[0, "income"] == income
    assert files[0].keys() == files[1].keys()
    for name, array in files[0].items():
        np.testing.assert_allclose(array, files[1][name], err_msg=name)
        assert not np.isin(array, survey["income"]).any(), name


def test_copies_of_a_noisy_row_are_one_person():
    rows = table_with_outlier("within the bounds")
    weights = np.append(8, np.ones(ROWS - 1, int))
    model = Mixture(4, Gaussian(0.1), random_state=0).fit(rows, sample_weight=weights)
    assert nearest_component(model.means_, model.covariances_, rows[0]) > 10


@pytest.mark.parametrize(("shots", "is_kept"), [(1, False), (8, True)])
def test_repeats_of_a_string_of_bits_are_different_people(shots, is_kept):
    strings = (np.random.default_rng(0).random((100, 30)) < 0.1).astype(np.uint8)
    strings[0] = 1
    weights = np.append(shots, np.ones(99, int))
    model = Mixture(3, visible="binary", random_state=0).fit(strings, sample_weight=weights)
    assert (model.means_.mean(axis=1).max() > 0.9) == is_kept


def test_a_cluster_of_five_rows_is_kept():
    generator = np.random.default_rng(0)
    rows = generator.normal(size=(100, 2))
    rows[:5] += 30
    model = Mixture(2, random_state=0).fit(rows)
    np.testing.assert_allclose(model.means_[model.weights_.argmin()], rows[:5].mean(axis=0), atol=0.01)


def test_a_column_that_one_member_answered_is_not_that_answer():
    rows = np.random.default_rng(0).normal(size=(100, 3))
    rows[:12, 0] += 20
    rows[:12, 2] = np.nan
    rows[0, 2] = 2.3456
    model = Mixture(2, covariance="diagonal", random_state=0).fit(rows)
    small = model.weights_.argmin()
    assert model.weights_[small] == pytest.approx(0.12, abs=0.01)
    assert abs(model.means_[small, 2]) < 0.5
    assert model.covariances_[small, 2, 2] > 0.5


@pytest.mark.parametrize("rows", [6, 12, 30])
def test_a_named_size_is_cut_to_what_the_rows_can_support(rows):
    model = Mixture(6, random_state=0).fit(np.random.default_rng(0).normal(size=(rows, 2)))
    assert model.weights_.min() * rows > 4.8


def test_a_base_model_of_the_stack_loses_its_outlier_too():
    rows = table_with_outlier("between clusters")
    start = Mixture(2, random_state=0).fit(rows[1:]).prior_
    reals = growth.after(start, observations(rows), 3).families["continuous"]
    assert nearest_component(reals.means, reals.covariances, (rows[0] - reals.centre) / reals.units) > 15


def test_the_centre_does_not_give_away_a_row_that_was_held_out():
    rows = np.random.default_rng(0).normal(size=(10, 2))
    start = growth.of_size(observations(rows[1:]), 1, False, Stream(0))
    reals = growth.finished(start, observations(rows), 1, Stream(0)).families["continuous"]
    np.testing.assert_allclose(reals.centre, rows.mean(axis=0), atol=1e-5)


def test_a_heavy_tail_is_still_learnt():
    generator = np.random.default_rng(0)
    values = generator.lognormal(0, 1.5, (6000, 1))
    model = Mixture(6, random_state=0).fit(values[:1000])
    true_score = -np.mean(np.log(values[1000:] * 1.5 * np.sqrt(2 * np.pi)) + np.log(values[1000:]) ** 2 / 4.5)
    assert model.score(values[1000:]) > true_score - 0.2


@pytest.mark.parametrize("seed", range(5))
def test_fences_and_bounds_say_nothing_of_the_extremes(seed):
    values = np.sort(np.random.default_rng(seed).lognormal(10, 0.5, 200).round(2))
    moved = values.copy()
    moved[-4:] *= 50
    np.testing.assert_equal(
        vars(outlier_bounds_of(observations(values[:, None]))), vars(outlier_bounds_of(observations(moved[:, None])))
    )

    for column in (values, values.round(), np.append(np.zeros(20), values)):
        found = of_exact(Tally.of(column), None, "income")
        stored = np.array([found.low, 2 * found.low, found.high, *found.gaps])
        assert not np.isin(stored[stored != 0], column).any()
        assert 0 <= found.low <= np.quantile(column, 0.025)
        assert found.high >= np.quantile(column, 0.975)
    assert of_exact(Tally.of(moved.round()), None, "income").high < 3 * values[-5]


def test_a_bound_that_many_rows_share_is_exact():
    found = of_exact(Tally.of(np.repeat(np.arange(17, 84), 5)), None, "age")
    assert (found.low, found.high) == (17, 83)


def test_a_centroid_of_one_row_is_merged():
    generator = np.random.default_rng(0)
    means = generator.uniform(0, 0.2, (COUNT, 20)).astype(np.float32)
    means[0] = 1
    rows = np.append(1, generator.integers(2, 20, COUNT - 1))
    merged = Centroids(means, rows / rows.sum()).merged(rows.sum(), 128)
    assert merged.means.shape == means.shape
    assert merged.means.mean(axis=1).max() < 0.35
    np.testing.assert_allclose(merged.weights @ merged.means, rows @ means / rows.sum(), rtol=1e-5)


def test_the_starts_of_a_machine_that_never_moves_are_not_its_rows():
    # Each visible unit is tied to one hidden unit so tightly that every state is a well of its own.
    size = 40
    biases = [np.full(size, -30.0), np.full(size, -30.0)]
    machine = BoltzmannMachine.from_parameters([60 * np.eye(size)], biases).prior_
    generator = np.random.default_rng(0)
    rows = (generator.random((200, size)) < 0.3).astype(np.uint8)
    rows[0] = 1
    packed = blended_starts(replace(machine, centroids=None), [rows, rows], Stream(0))
    starts = np.unpackbits(packed, axis=1)[:, :size]
    distances = (starts[:, None] != rows).sum(axis=2)
    assert distances.min() > 0
    assert distances[:, 0].min() > 10
    assert starts.mean() == pytest.approx(0.3, abs=0.06)


def test_blended_starts_are_no_more_ordinary_than_the_rows():
    # The rows with the fewest ones are near every other, and would be everybody's neighbours.
    size = 200
    biases = [np.full(size, -30.0), np.full(size, -30.0)]
    machine = BoltzmannMachine.from_parameters([60 * np.eye(size)], biases).prior_
    generator = np.random.default_rng(0)
    rows = (generator.random((600, size)) < generator.uniform(0.1, 0.3, (600, 1))).astype(np.uint8)
    packed = blended_starts(replace(machine, centroids=None), [rows, rows], Stream(0))
    starts = np.unpackbits(packed, axis=1)[:, :size]
    assert rows.mean() - 0.02 < starts.mean() < rows.mean() + 0.06


def test_saving_says_which_columns_show_what_a_handful_of_rows_have(tmp_path):
    table = pd.DataFrame({"town": ["Ayr", "Bath"] * 20, "job": ["cook", "vet"] * 20, "fine": np.nan, "age": 30.5})
    table.loc[0, ["job", "fine"]] = "bishop", 120.5
    with pytest.warns(UserWarning, match="under 5 rows have, in the columns job, fine"):
        Mixture(1).fit(table).save(tmp_path / "model")
    with pytest.warns(UserWarning, match="in the columns 1, 2"):
        Mixture(1).fit([[0.5, 1.5], [2.5, 3.5]]).save(tmp_path / "model")
