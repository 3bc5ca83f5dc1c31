"""Rows of bits, categories and reals together, and a noise whose tilt is redrawn."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp
from scipy.stats import laplace, norm

from conftest import clustered_points, machine
from debolt import BoltzmannMachine, Denoiser, Flip, Gaussian, InputError, Laplace, Mixture, load
from oracles import Reference

NOISE = {"colour": Flip(0.3), "owner": Flip(0.1, 0.2), "mass": Gaussian(1.0)}
COLOURS = np.array(["blue", "green", "red"])


@pytest.fixture(scope="module")
def tables():
    generator = np.random.default_rng(0)
    group = generator.integers(0, 3, 3000)
    clean = pd.DataFrame({"mass": 4.0 * group + generator.normal(0, 0.5, 3000), "colour": COLOURS[group]})
    clean = clean.assign(owner=(group == 1) * 1, age=group + generator.normal(size=3000))
    changed = (group + generator.integers(1, 3, 3000) * (generator.random(3000) < 0.3)) % 3
    noisy = clean.assign(colour=COLOURS[changed], owner=NOISE["owner"].corrupt(clean[["owner"]], 1))
    return clean, noisy.assign(mass=clean["mass"] + generator.normal(size=3000))


def test_a_product_of_tilts_is_bayes_rule(tables, tmp_path):
    Mixture(3, NOISE, random_state=0).fit(tables[1]).save(tmp_path / "m")
    model, rows = load(tmp_path / "m"), tables[1][:4].copy()
    rows.loc[1, "colour"], rows.loc[2, "mass"] = None, np.nan
    masses = np.linspace(-6, 14, 801)
    grid = pd.DataFrame(itertools.product(masses, COLOURS, (0, 1)), columns=["mass", "colour", "owner"])
    (mean, spread), scores = model.posterior(rows), model.score_samples(rows)
    for at, row in rows.iterrows():
        joint = np.exp(model.score_samples(grid.assign(age=row["age"]), noise=None)) * (masses[1] - masses[0])
        joint *= 1 if pd.isna(row["mass"]) else norm.pdf(row["mass"], grid["mass"])
        joint *= 1 if pd.isna(row["colour"]) else np.where(grid["colour"] == row["colour"], 0.7, 0.15)
        joint *= np.array([[0.9, 0.2], [0.1, 0.8]])[int(row["owner"]), grid["owner"].astype(int)]
        colours = pd.Series(joint / joint.sum()).groupby(grid["colour"]).sum()
        assert scores[at] == pytest.approx(np.log(joint.sum()), abs=1e-4)
        assert mean.loc[at, ["mass", "owner"]].tolist() == pytest.approx(
            joint @ grid[["mass", "owner"]] / joint.sum(), abs=1e-4
        )
        assert (mean.loc[at, "colour"], spread.loc[at, "colour"]) == (
            colours.idxmax(),
            pytest.approx(1 - colours.max(), abs=1e-4),
        )


def test_columns_of_every_kind_denoise_each_other(tables):
    clean, noisy = tables
    model = Denoiser(NOISE, random_state=0).fit(noisy.assign(name="x"))
    denoised = model.denoise(noisy.assign(name="x"))
    assert (denoised["colour"] != clean["colour"]).mean() < 0.03
    assert (denoised["owner"] != clean["owner"]).mean() < 0.03
    assert (
        model.remaining_error_.low
        < np.sqrt(np.mean((denoised["mass"] - clean["mass"]) ** 2))
        < model.remaining_error_.high
    )
    assert denoised[["age", "name"]].equals(noisy.assign(name="x")[["age", "name"]])
    samples = model.sample(2000)
    assert (COLOURS[(samples["mass"] / 4).round().clip(0, 2).astype(int)] == samples["colour"]).mean() > 0.95


def test_wrong_labels_are_counted_without_a_clean_copy(tables):
    clean, noisy = (table[["colour", "age"]] for table in tables)
    model = Denoiser({"colour": Flip(0.3)}, random_state=0)
    wrong = (model.fit_denoise(noisy)["colour"] != clean["colour"]).mean()
    assert model.remaining_error_.low < wrong < model.remaining_error_.high < 0.33


def test_what_cannot_be_mixed_is_named(tables):
    with pytest.raises(InputError, match="use a mixture"):
        BoltzmannMachine(noise=NOISE).fit(tables[1])
    with pytest.raises(InputError, match="lacks: height"):
        Mixture(noise={"height": Gaussian(1)}).fit(tables[1])
    with pytest.raises(InputError, match="Gaussian doesn't suit column 2"):
        Mixture(noise={"colour": Gaussian(1)}).fit(tables[1])
    with pytest.raises(InputError, match="'pink'"):
        Mixture(1, NOISE).fit(tables[1]).denoise(tables[1].assign(colour="pink"))


def test_redrawn_tilts_give_the_posterior_under_laplace_noise():
    reference, rows = Reference.random("gbrbm"), np.array([[0.3, -1], [5, 1.5], [np.nan, -4]])
    points, shares, _ = reference.support()
    logs = np.log(shares) + np.nansum(laplace.logpdf(rows[:, None], points, 0.8), axis=2)
    model, many = machine(reference, noise=Laplace(0.8)), rows.repeat(200, axis=0)
    wanted = np.exp(logs - logsumexp(logs, axis=1, keepdims=True)) @ points
    np.testing.assert_allclose(model.denoise(many).reshape(3, -1, 2).mean(axis=1), wanted, atol=0.04)
    np.testing.assert_allclose(model.sample_posterior(rows, 1500).mean(axis=0), wanted, atol=0.15)
    result = model.likelihood(many)
    assert not result.exact
    assert result.standard_error < 0.05
    assert result.mean == pytest.approx(logsumexp(logs, axis=1).mean(), abs=2 * result.standard_error)


def test_learning_through_laplace_noise():
    clean, noise = clustered_points(1500), Laplace(0.7)
    noisy = noise.corrupt(clean, 0)

    def error(model, rows=noisy):
        return np.mean((model.set_params(random_state=0).fit(rows).denoise(noisy, model.noise or noise) - clean) ** 2)

    assert error(Mixture(3, noise)) < 1.05 * error(Mixture(3), clean) < 0.95 * error(Mixture(3, Gaussian(0.7 * 2**0.5)))
    assert error(BoltzmannMachine((4,), noise, n_steps=400)) < 0.65 * error(Mixture(1, noise))
