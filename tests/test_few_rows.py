"""A handful of rows is evidence of a strong relation, and of no weak one."""

import numpy as np
import pytest

from debolt import Denoiser, Gaussian, Mixture
from debolt.channels import observe
from debolt.core.kinds import ColumnKinds
from debolt.priors.mixture.few_rows import has_relations, proved_gaussian


def test_five_rows_on_a_line_are_imputed_on_it():
    rows = np.array([[1.52, 30.3], [3, np.nan], [4.5, 90.1], [np.nan, 120.2], [7.5, 150.2]])
    filled = Denoiser(random_state=0).fit_transform(rows)
    assert filled[1, 1] == pytest.approx(60, abs=0.5)
    assert filled[3, 0] == pytest.approx(6, abs=0.05)


def test_a_gaussian_of_two_columns_finds_their_relation_in_fifteen_noisy_rows():
    clean = np.random.default_rng(0).normal(size=(15, 1)) * [1, 2]
    (covariance,) = Mixture(1, Gaussian(0.1)).fit(Gaussian(0.1).corrupt(clean, 1)).covariances_
    assert covariance[0, 1] / np.sqrt(covariance.diagonal().prod()) > 0.95


def test_independent_columns_are_seldom_found_related():
    tables = np.random.default_rng(0).normal(size=(100, 8, 3))
    fits = [proved_gaussian(observe(rows, None, ColumnKinds.all_continuous(3))) for rows in tables]
    assert sum(map(has_relations, fits)) <= 5


@pytest.mark.parametrize("n_values", [2, 4])
def test_a_column_of_a_few_values_is_imputed_without_false_certainty(n_values):
    generator = np.random.default_rng(0)
    rows = generator.normal(size=(80, 1)) + generator.normal(0, 0.5, (80, 4))
    rows[:, 3] = generator.normal(10, 3, 80)
    rows[n_values:, 3] = np.nan
    means, stds = Denoiser(random_state=0).fit(rows).posterior(rows)
    assert stds[n_values:, 3].min() > np.nanstd(rows[:, 3]) / 2
    assert means[n_values:, 3].std() < 0.5
