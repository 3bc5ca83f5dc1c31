"""Rows of bits, categories, ordered levels and reals together."""

import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logsumexp
from scipy.stats import norm
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from debolt import (
    BoltzmannMachine,
    Denoiser,
    Flip,
    Gaussian,
    InputError,
    Mixture,
    ProbabilityTable,
    denoise_model,
    estimate,
    load,
    rate_distortion,
)
from debolt.io.options import ReadOptions
from debolt.io.rows import read_rows
from oracles import bits, entropy, flip_likelihood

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
    model = load(tmp_path / "m")
    rows = tables[1][:4].copy()
    rows.loc[1, "colour"] = None
    rows.loc[2, "mass"] = np.nan
    masses = np.linspace(-6, 14, 801)
    grid = pd.DataFrame(itertools.product(masses, COLOURS, (0, 1)), columns=["mass", "colour", "owner"])
    (mean, spread) = model.posterior(rows)
    scores = model.score_samples(rows)
    for index, row in rows.iterrows():
        joint = np.exp(model.score_samples(grid.assign(age=row["age"]), noise=None)) * (masses[1] - masses[0])
        joint *= 1 if pd.isna(row["mass"]) else norm.pdf(row["mass"], grid["mass"])
        joint *= 1 if pd.isna(row["colour"]) else np.where(grid["colour"] == row["colour"], 0.7, 0.15)
        joint *= np.array([[0.9, 0.2], [0.1, 0.8]])[int(row["owner"]), grid["owner"].astype(int)]
        colours = pd.Series(joint / joint.sum()).groupby(grid["colour"]).sum()
        assert scores[index] == pytest.approx(np.log(joint.sum()), abs=1e-4)
        assert mean.loc[index, ["mass", "owner"]].tolist() == pytest.approx(
            joint @ grid[["mass", "owner"]] / joint.sum(), abs=1e-4
        )
        assert (mean.loc[index, "colour"], spread.loc[index, "colour"]) == (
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
    with pytest.raises(InputError, match="all 0 and 1"):
        ProbabilityTable(noise=NOISE).fit(tables[1])
    with pytest.raises(InputError, match="no column 'height'"):
        Mixture(noise={"height": Gaussian(1)}).fit(tables[1])
    with pytest.raises(InputError, match="'colour': Gaussian is a noise on numbers"):
        Mixture(noise={"colour": Gaussian(1)}).fit(tables[1])


def test_one_machine_takes_every_kind(tables, tmp_path):
    clean, noisy = tables
    BoltzmannMachine((8, 4), NOISE, n_steps=500, random_state=0).fit(noisy).save(tmp_path / "m")
    denoised = load(tmp_path / "m").denoise(noisy[:500])
    assert (denoised["colour"] != clean["colour"][:500]).mean() < 0.06
    assert np.std(denoised["mass"] - clean["mass"][:500]) < 0.85
    assert denoised["age"].equals(noisy["age"][:500])


def schema_of(data, kind=None):
    return read_rows(data, ReadOptions(kind=kind)).schema


def test_kinds_are_found_from_the_values():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "coded": generator.integers(1, 3, 500),
            "word": generator.choice(["a", "b", "c"], 500),
            "rating": generator.binomial(4, 0.6, 500) + 1,
            "year": generator.integers(2007, 2010, 500),
            "grey": generator.integers(0, 256, 500),
            "share": generator.random(500),
            "claim": [0] * 497 + [1201, 5870, 23000],
        }
    )
    schema = schema_of(frame)
    assert (
        schema.describe() == "binary: coded; categorical: word; continuous: share; ordered: rating, year, grey, claim"
    )
    assert schema.kinds.n_categories.tolist() == [2, 3, 5, 3, 0, 0, 0]
    given = schema_of(frame, {"year": "category", "rating": "real"})
    assert (given.labels(3), given.labels(2), given.ordered) == ([2007, 2008, 2009], [], None)


@pytest.mark.parametrize("n_levels", [7, 24, 150])
@pytest.mark.parametrize("effect", ["random", "line", "hump", "step", "none"])
def test_whole_numbers_are_codes_if_their_order_predicts_nothing(n_levels, effect):
    generator = np.random.default_rng(0)
    places = np.linspace(0, 1, n_levels)
    scrambled = places[np.arange(n_levels) ** 2 * 3 % n_levels // 2 + np.arange(n_levels) % 2 * (n_levels // 2)]
    means = {"random": scrambled, "line": places, "hump": np.sin(3 * places), "step": places > 0.7, "none": 0 * places}
    x = generator.choice(n_levels, 2000, p=generator.dirichlet([3] * n_levels))
    y = 2 * means[effect][x] + generator.normal(size=2000)
    for other in (y, np.where(y > 1, "high", "low")):
        kind = "categorical: x" if effect == "random" else "ordered: x"
        assert kind in schema_of(pd.DataFrame({"x": x, "other": other})).describe()


@pytest.mark.parametrize(("slip", "kind"), [(40, "categorical"), (2, "ordered"), (0, "ordered")])
def test_twins_are_numbers_if_they_are_near_where_they_differ(slip, kind):
    generator = np.random.default_rng(0)
    before = generator.integers(0, 80, 1000)
    after = before + generator.integers(-slip, slip + 1, 1000) * (generator.random(1000) < 0.1)
    assert schema_of(np.column_stack([before, after % 80])).describe() == f"2 {kind}"


def test_sites_share_their_alphabet_and_grey_levels_are_ordered():
    generator = np.random.default_rng(0)
    ancestors = generator.integers(0, 21, (6, 12))
    is_mutated = generator.random((300, 12)) < 0.3
    sites = np.where(is_mutated, generator.integers(0, 21, (300, 12)), ancestors[generator.integers(0, 6, 300)])
    assert schema_of(sites).kinds.n_categories.tolist() == [21] * 12
    grey = generator.binomial(16, generator.beta(0.3, 0.5, (1000, 12)))
    assert schema_of(grey).describe() == "12 ordered"
    survey = np.column_stack([grey[:, 0], generator.integers(0, 2, (1000, 9))])
    assert schema_of(survey).kinds.is_binary.sum() == 9


@pytest.mark.parametrize(
    ("labels", "nearest", "share"),
    [([1, 2, 3, 4], 3, 0.1), ([1, 2, 3, 40], 3, 0.1), ([1, 30, 38, 40], 30, 0.2), (list("wxyz"), "y", 0.1)],
)
def test_a_missing_level_is_the_nearest_to_its_mean(labels, nearest, share):
    levels = pd.Categorical(np.repeat(labels, [300, 200, 100, 400]), ordered=True)
    model = Mixture(1).fit(pd.DataFrame({"level": levels}))
    new = pd.DataFrame({"level": [None, labels[3]]})
    assert model.denoise(new)["level"].tolist() == [nearest, labels[3]]
    mean, error_probability = model.posterior(new)
    assert mean["level"].tolist() == [nearest, labels[3]]
    assert error_probability["level"].tolist() == pytest.approx([1 - share, 0], abs=1e-3)


def test_a_new_level_stays_and_informs_as_the_nearest():
    years = np.repeat([2007, 2008, 2009], 50)
    rows = pd.DataFrame({"year": years, "price": 10.0 * (years - 2007) + np.random.default_rng(0).normal(size=150)})
    model = Mixture(3, visible={"year": "ordered"}, random_state=0).fit(rows)
    with pytest.warns(UserWarning, match="hasn't seen"):
        imputed = model.denoise(pd.DataFrame({"year": [2010], "price": [np.nan]}))
    assert imputed.iloc[0].tolist() == pytest.approx([2010, 20], abs=1)


@pytest.mark.parametrize("top", [1, 100])
def test_only_a_pile_or_the_sign_bounds_decimals(top):
    values = np.random.default_rng(0).uniform(0.4, 0.99, 200) * top
    bounds = schema_of(np.column_stack([values, values.clip(0, 0.9 * top), -values])).bounds
    assert bounds.high.tolist() == [np.inf, 0.9 * top, 0]
    assert 0 < bounds.low[0] < 0.4 * top and bounds.low[2] == -np.inf


@pytest.fixture(scope="module")
def people():
    generator = np.random.default_rng(0)
    age = generator.integers(18, 70, 600)
    whole = pd.DataFrame({"age": age, "children": generator.binomial(4, age / 80), "id": np.arange(600)})
    whole["smoker"] = np.where(age + generator.normal(0, 5, 600) > 45, "yes", "no")
    whole["job"] = np.select([age < 30, age > 60], ["study", "None"], "work")
    whole["share"] = np.clip(age / 50 - 0.4 + generator.normal(0, 0.1, 600), 0, 1).astype(np.float32)
    holes = (generator.random(whole.shape) < 0.15) & (whole.columns != "id")
    return whole, whole.mask(holes), pd.DataFrame(holes, columns=whole.columns)


def test_blanks_get_values_of_their_own_kind_and_spelling(debolt, people):
    whole, blanked, holes = people
    blanked.astype({"age": "Int64", "children": "Int64"}).to_csv("in.csv", index=False)
    notes = debolt("denoise", "in.csv", "-o", "out.csv").stderr
    assert "binary: smoker; categorical: job;" in notes and "ordered: age, children" in notes
    before, after = (pd.read_csv(name, dtype=str, keep_default_na=False) for name in ("in.csv", "out.csv"))
    assert after.mask(holes, "").equals(before)
    assert all(set(after[name]) <= set(before[name]) - {""} for name in ("children", "smoker", "job"))
    assert after["age"].str.isdigit().all() and after["share"].astype(float).between(0, 1).all()
    assert (after["job"] != whole["job"])[holes["job"]].mean() < 0.12
    assert np.std((after["age"].astype(int) - whole["age"])[holes["age"]]) < 6
    debolt("fit", "in.csv", "-o", "m")
    debolt("denoise", "in.csv", "-o", "again.csv", "--model", "m")
    assert (debolt.folder / "again.csv").read_text() == (debolt.folder / "out.csv").read_text()
    debolt("sample", "m", "-n", 50, "-o", "new.csv")
    assert pd.read_csv("new.csv")["age"].dtype.kind == "i"


def test_it_is_an_imputer_for_new_rows(people):
    whole, blanked, _ = people
    model = Denoiser(random_state=0).fit(whole[:400].astype({"job": "category"}))
    new = blanked[400:].assign(job=blanked["job"].mask(blanked.index == 400, "army"))
    with pytest.warns(UserWarning, match="hasn't seen"):
        filled = model.transform(new)
    assert (filled["job"][400], filled["share"].dtype, filled.isna().any(axis=None)) == ("army", np.float32, False)
    numbers = blanked[["age", "children", "share"]].to_numpy(np.float32)
    pipeline = make_pipeline(Denoiser(random_state=0), LinearRegression()).fit(numbers[:400], whole["age"][:400])
    assert pipeline.score(numbers[400:], whole["age"][400:]) > 0.95
    assert pipeline[0].transform(numbers).dtype == np.float32


def test_blanks_among_independent_heavy_tails_are_no_worse_than_means():
    generator = np.random.default_rng(0)
    clean = generator.standard_t(3, (1000, 6))
    holes = generator.random(clean.shape) < 0.2
    filled = Denoiser(random_state=0).fit_transform(np.where(holes, np.nan, clean))
    assert np.std((filled - clean)[holes]) < 1.015 * np.std(clean[holes])


def test_draws_carry_the_doubt_about_the_prior(debolt):
    """A mean's posterior variance is s²/seen. Draws from one fixed prior would give a fifth of it."""
    values = np.append(np.random.default_rng(0).normal(size=60), np.full(240, np.nan))
    pd.DataFrame({"name": [f"n{index}" for index in range(300)], "x": values}).to_csv("in.csv", index=False)
    debolt("denoise", "in.csv", "-o", "out.csv", "--draws", 100)
    draws = pd.read_csv("out.csv")
    assert draws["draw"].tolist() == np.repeat(np.arange(1, 101), 300).tolist()
    np.testing.assert_allclose(draws["x"].to_numpy().reshape(100, 300)[:, :60], np.tile(values[:60], (100, 1)))
    assert draws.groupby("draw")["x"].mean().var() == pytest.approx(np.nanvar(values) * (1 / 60 - 1 / 300), rel=0.4)


def test_noisy_labels_are_mended_by_exact_columns(debolt):
    generator = np.random.default_rng(0)
    rows = generator.normal(size=(600, 4))
    clean = (rows @ [2, -1, 1, 0] > 0) + 1
    table = pd.DataFrame(rows).add_prefix("x").assign(label=Flip(0.2).corrupt(clean, 1))
    table.to_csv("in.csv", index=False)
    report = json.loads(debolt("denoise", "in.csv", "-o", "out.csv", "--noise", "label=flip:1/5", "--json").stdout)
    wrong = (pd.read_csv("out.csv")["label"] != clean).mean()
    assert report["remaining_error"]["low"] <= wrong <= min(report["remaining_error"]["high"], 0.075)
    assert pd.read_csv("out.csv").drop(columns="label").equals(pd.read_csv("in.csv").drop(columns="label"))
    debolt("denoise", "in.csv", "-o", "bare.csv", "--noise", "flip:0.2")
    assert pd.read_csv("bare.csv").equals(pd.read_csv("out.csv"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--noise a=flip:0.1 --noise a=flip:0.2", "two noises"),
        ("--noise z=flip:0.1", "no column 'z'"),
        ("--noise a=flop:0.1", "isn't one of"),
        ("--noise q=flip:0.1", "--blank"),
        ("--noise w=gaussian:1", "noise on numbers"),
        ("--kind a=colour", "category, ordered or real"),
        ("--kind w=real", "holds text"),
    ],
)
def test_a_noise_or_a_kind_that_cannot_be_meant(debolt, options, message):
    (debolt.folder / "in.csv").write_text("a,q,w\n" + "0,1,x\n1,2,y\n1,9,z\n" * 10)
    debolt.refuses("fit", "in.csv", "-o", "m", *options.split(), saying=message)


def test_too_many_categories_pass_through(debolt):
    pd.DataFrame({"town": [f"t{index % 300}" for index in range(900)], "x": np.arange(900) / 7}).to_csv(
        "in.csv", index=False
    )
    assert "town (over 256 categories)" in debolt("fit", "in.csv", "-o", "m", "--prior", "independent").stderr


@pytest.mark.parametrize("estimator", [Mixture(), BoltzmannMachine((6,), n_steps=400)], ids=["mixture", "machine"])
def test_bits_that_exclude_one_another_are_one_category(estimator, tmp_path):
    generator = np.random.default_rng(0)
    first = generator.choice(3, 3000, p=[0.5, 0.3, 0.2])
    second = np.where(generator.random(3000) < 0.8, first, 3)
    rows = np.column_stack([np.eye(3)[first], generator.random(3000) < 0.5, np.eye(4)[second][:, :3]]).astype(np.uint8)
    estimator.set_params(random_state=0).fit(rows).save(tmp_path / "m")
    model = load(tmp_path / "m")
    samples = model.sample(2000)
    assert (samples[:, :3].sum(axis=1) == 1).all() and (samples[:, 4:].sum(axis=1) <= 1).all()
    assert model.score(rows) > sum(p * np.log(p) for p in (0.5, 0.3, 0.2, 0.5, 0.5, 0.8, 0.2)) - 0.1
    scores = model.score_samples(bits(7))
    assert np.isfinite(scores).all() and logsumexp(scores) == pytest.approx(0, abs=1e-3)
    assert model.denoise([[np.nan, 0, 0, 1, np.nan, 1, 1]]).tolist() == [[1, 0, 0, 1, 0, 1, 1]]
    joint = np.exp(scores) * flip_likelihood(rows[0], bits(7), 0.2, 0.2)
    np.testing.assert_allclose(model.posterior(rows[:1], Flip(0.2))[0][0], joint @ bits(7) / joint.sum(), atol=2e-3)


def test_the_two_ends_of_a_sliding_stroke_are_not_one_category():
    places = np.random.default_rng(0).integers(0, 20, (3000, 1))
    rows = np.abs(places - [2, 3, 4, 15, 16, 17]) <= 2
    assert "exclusive_groups" not in Mixture(1).fit(rows).prior_.describe()


def test_rare_bits_are_not_grouped_on_weak_evidence():
    rows = np.random.default_rng(0).random((300, 40)) < 0.03
    assert "exclusive_groups" not in Mixture(1).fit(rows).prior_.describe()


def test_reals_on_a_few_levels_get_ordered_units(tmp_path):
    generator = np.random.default_rng(0)
    clean = 200.0 * (generator.random((800, 32)) < 0.15)
    noisy = Gaussian(50).corrupt(clean, 1)
    BoltzmannMachine((4,), Gaussian(50), n_steps=200, random_state=0).fit(noisy).save(tmp_path / "m")
    best = 200 * expit(np.log(0.15 / 0.85) + (noisy - 100) * 200 / 50**2)
    assert np.std(load(tmp_path / "m").denoise(noisy) - clean) < 1.1 * np.std(best - clean)


def test_noise_on_ratings_is_bayes_rule_over_their_levels():
    generator = np.random.default_rng(0)
    shares = np.array([0.05, 0.4, 0.1, 0.4, 0.05])
    noisy = Gaussian(0.4).corrupt(generator.choice(5, (4000, 1), p=shares) + 1.0, 1)
    best = (shares * norm.pdf(noisy, np.arange(1, 6), 0.4)).argmax(axis=1) + 1
    assert (Denoiser(Gaussian(0.4), kind="ordered", random_state=0).fit_denoise(noisy)[:, 0] == best).mean() > 0.98


def test_shares_and_cross_tabs_of_categories(tables):
    clean, noisy = tables
    for share, (name, wanted) in zip(
        estimate(noisy, {"colour": Flip(0.3)}), clean["colour"].value_counts(True).sort_index().items(), strict=True
    ):
        assert share.name == f"colour={name}"
        assert share.value == pytest.approx(((noisy["colour"] == name).mean() - 0.15) / 0.55)
        assert share.low < wanted < share.high
    cells = estimate(noisy.assign(old=clean["age"] > 1), {"colour": Flip(0.3), "old": None}, crosstab=True)
    wanted = pd.crosstab(clean["colour"], clean["age"] > 1, normalize=True).to_numpy().ravel()
    assert cells[1].name == "colour=blue, old=1"
    assert all(abs(cell.value - true) < 3 * cell.standard_error for cell, true in zip(cells, wanted, strict=True))


def test_hamming_curve_of_categories_is_erokhins():
    rows = np.random.default_rng(0).choice([3, 5, 6, 7], (4000, 2))
    curve = rate_distortion(rows, "hamming", [2.0], random_state=0, n_steps=300)
    wrong = 3 / (3 + np.exp(2))
    wanted = 2 * wrong, 2 * (2 - entropy(wrong) - wrong * np.log2(3))
    assert (curve.points[0].distortion, curve.points[0].rate) == pytest.approx(wanted, abs=0.02)
    assert np.interp(wanted[0], curve.reference[0][::-1], curve.reference[1][::-1]) == pytest.approx(
        wanted[1], abs=0.01
    )


@pytest.mark.parametrize("how", [{"noise": Flip(0.2)}, {"beta": np.log(8)}])
def test_a_model_of_categories_is_denoised(how):
    clean = pd.DataFrame(COLOURS[np.random.default_rng(0).integers(0, 3, 3000)].repeat(4).reshape(-1, 4))
    noisy = Mixture(3, random_state=0).fit(pd.DataFrame(Flip(0.2).corrupt(clean, 1)))
    assert noisy.score(clean) < -1.8
    assert denoise_model(noisy, **how, n_samples=10_000).score(clean, noise=None) > -np.log(3) - 0.1


SEQUENCES = "".join(f">s{index} x\r\n{'ACG-' if index % 2 else 'aTTC'}\r\nGA\r\n" for index in range(40))


def test_sequences_go_in_and_out(debolt):
    (debolt.folder / "in.fasta").write_bytes((SEQUENCES + ">odd\nANG-GA\n").encode())
    debolt("denoise", "in.fasta", "-o", "out.fasta")
    lines = (debolt.folder / "out.fasta").read_text().splitlines()
    assert lines[:4] + lines[-2:] == [">s0 x", "aTTCGA", ">s1 x", "ACG-GA", ">odd", "ACG-GA"]
    debolt("fit", "in.fasta", "-o", "m")
    debolt("sample", "m", "-n", 100, "-o", "new.fasta")
    samples = (debolt.folder / "new.fasta").read_text().splitlines()[1::2]
    assert samples.count("ATTCGA") + samples.count("ACG-GA") > 70
    (debolt.folder / "in.fasta").write_text(SEQUENCES + ">short\nAC\n>shorter\nA\n")
    debolt.refuses("fit", "in.fasta", "-o", "m2", saying="'short' has 2 letters")


def test_components_gain_nothing_by_sitting_on_whole_numbers():
    generator = np.random.default_rng(0)
    rows = pd.DataFrame({"year": generator.integers(2007, 2010, 600), "length": generator.normal(size=600)})
    most = -np.log(3) + norm.logpdf(0, scale=12**-0.5) + norm.logpdf(rows["length"][300:]).mean()
    model = Denoiser(kind="year=real", random_state=0).fit(rows[:300])
    assert model.score(rows[300:]) == pytest.approx(most, abs=0.1)


def test_samples_keep_a_column_s_pile_of_zeros():
    generator = np.random.default_rng(0)
    claims = np.where(generator.random(600) < 0.8, 0, generator.uniform(500, 3000, 600))
    samples = Denoiser(random_state=0).fit(pd.DataFrame({"claim": claims})).sample(2000)
    assert (np.asarray(samples) == 0).mean() == pytest.approx((claims == 0).mean(), abs=0.04)


def test_what_is_never_zero_is_not_drawn_as_zero():
    incomes = pd.DataFrame({"income": np.random.default_rng(0).lognormal(10, 1, 300)})
    samples = np.asarray(Denoiser(prior="gaussian", random_state=0).fit(incomes).sample(500))
    assert 0 < samples.min() < incomes["income"].min()


def test_postcodes_and_namibia_are_categories(debolt):
    places = np.tile([["02139", "US"], ["10005", "NA"], ["75001", "FR"]], (20, 1))
    table = pd.DataFrame(places, columns=["postcode", "country"])
    holed = table.copy()
    holed.iloc[0, 0] = holed.iloc[1, 1] = ""
    holed.to_csv("in.csv", index=False)
    assert "Imputed 2 missing values" in debolt("denoise", "in.csv", "-o", "out.csv").stdout
    assert Path("out.csv").read_text() == table.to_csv(index=False)


def test_new_rows_widen_the_range_of_whole_numbers():
    ages = np.random.default_rng(0).integers(20, 60, 200)
    rows = pd.DataFrame({"age": ages, "pay": 2.0 * ages + np.random.default_rng(1).normal(size=200)})
    model = Denoiser(prior="gaussian", random_state=0).fit(rows)
    assert model.denoise(pd.DataFrame({"age": [90, np.nan], "pay": [180, 160.0]}))["age"].tolist() == [90, 80]


def test_a_stated_kind_makes_an_odd_cell_a_category():
    frame = pd.DataFrame({"said": ["y", "n"] * 30 + ["z"], "other": [0, 1] * 30 + [1]})
    assert read_rows(frame, ReadOptions("said=flip:0.1", kind="said=category")).schema.labels(0) == ["n", "y", "z"]
