"""The autoregressive sampler of tables."""

import numpy as np
import pandas as pd
import pytest

from debolt import Denoiser, load


@pytest.fixture(scope="module")
def shop():
    """Prices end in 0.99 in one shop, and tips have two modes that grow with the price."""
    generator = np.random.default_rng(0)
    kind = generator.choice(["bar", "cafe", "inn"], 1000)
    price = generator.lognormal(2 + 0.5 * (kind == "inn"), 0.3)
    price = np.where(kind == "bar", np.floor(price) + 0.99, price.round(2))
    tip = generator.choice([0.1, 0.2], 1000) * price * generator.normal(1, 0.03, 1000)
    table = pd.DataFrame({"kind": kind, "price": price, "tip": tip})
    return table, Denoiser(random_state=0).fit(table)


def test_samples_keep_effects_modes_and_round_numbers(shop):
    table, denoiser = shop
    samples = denoiser.sample(3000)
    log_prices = np.log(samples["price"]).groupby(samples["kind"]).mean()
    assert log_prices["inn"] - log_prices["cafe"] == pytest.approx(0.5, abs=0.08)
    assert (samples["tip"] / samples["price"]).between(0.125, 0.175).mean() < 0.12
    is_round = np.isclose(samples["price"] % 1, 0.99)
    assert is_round.mean() == pytest.approx(1 / 3, abs=0.1)
    assert not samples["tip"].isin(table["tip"]).any()


def test_a_saved_sampler_draws_the_same_rows_and_holds_no_row_s_value(shop, tmp_path):
    table, denoiser = shop
    denoiser.save(tmp_path / "model")
    model = load(tmp_path / "model")
    pd.testing.assert_frame_equal(model.sample(20, random_state=1), denoiser.sample(20, random_state=1))
    assert not np.isin(model.sampler_.numbers[2].proposal.values, table["tip"]).any()


def test_rows_that_the_prior_fits_keep_its_samples():
    rows = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 600)
    assert Denoiser(random_state=0).fit(rows).model_.sampler_ is None
