"""True labels from several raters: the model against known answers, and the tables that go in and come out."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.special import expit, logit, softmax
from sklearn.metrics import log_loss

from debolt import InputError, consensus
from debolt.io.tables import formats
from debolt.io.tables.column import Reading


def symmetric(accuracies, n_labels):
    """Confusion matrices whose errors are all alike."""
    accuracies = np.asarray(accuracies)[:, None, None]
    return np.where(np.eye(n_labels), accuracies, (1 - accuracies) / (n_labels - 1))


def diagnostic(*tests):
    return np.array(
        [[[specificity, 1 - specificity], [1 - sensitivity, sensitivity]] for sensitivity, specificity in tests]
    )


def simulate(shares, matrices, n_items, per_item=None):
    """Return ratings, the true labels, and the posterior of one who knows the shares and the matrices."""
    generator = np.random.default_rng(0)
    truth = generator.choice(len(shares), n_items, p=shares)
    raters = np.argsort(generator.random((n_items, len(matrices))), axis=1)[:, :per_item]
    bounds = matrices[raters, truth[:, None]].cumsum(axis=2)[:, :, :-1]
    labels = np.sum(generator.random((*raters.shape, 1)) > bounds, axis=2)
    exact = softmax(np.log(shares) + np.log(matrices[raters, :, labels]).sum(axis=1), axis=1)
    items = np.repeat(np.arange(n_items), raters.shape[1])
    return pd.DataFrame({"item": items, "rater": raters.ravel(), "label": labels.ravel()}), truth, exact


def vote_accuracy(ratings, truth):
    votes = pd.crosstab(ratings["item"], ratings["label"]).to_numpy()
    is_winner = votes == votes.max(axis=1, keepdims=True)
    return np.mean(is_winner[np.arange(len(truth)), truth] / is_winner.sum(axis=1))


def on_a_scale(positions, thresholds, steepness):
    """Binary ratings of items that lie along a scale, so that raters err together on those in the middle."""
    chances = expit(steepness * (positions[:, None] - thresholds))
    return (np.random.default_rng(1).random(chances.shape) < chances).astype(int)


def test_probabilities_near_the_exact_posterior_when_each_rater_has_a_matrix():
    matrices = 0.4 * np.eye(3) + 0.6 * np.random.default_rng(1).dirichlet(np.ones(3), (8, 3))
    ratings, _, exact = simulate([0.5, 0.3, 0.2], matrices, 3000, per_item=5)
    items, raters = consensus(ratings, probabilities=True, return_raters=True)
    assert np.abs(items.filter(like="probability_").to_numpy() - exact).mean() < 0.02
    recalls = raters.sort_values("rater").filter(like="recall_")
    np.testing.assert_allclose(recalls, np.diagonal(matrices, axis1=1, axis2=2), atol=0.08)


def test_tests_for_a_rare_disease_get_their_maximum_likelihood_estimates():
    ratings, _, _ = simulate([0.97, 0.03], diagnostic((0.6, 0.99), (0.9, 0.92), (0.8, 0.97), (0.4, 0.99)), 8000)
    results = ratings.pivot(index="item", columns="rater", values="label").to_numpy()
    ill = results.mean(axis=1)
    for _ in range(200):
        sensitivities = ill @ results / ill.sum()
        specificities = (1 - ill) @ (1 - results) / (1 - ill).sum()
        ratios = np.where(results, sensitivities / (1 - specificities), (1 - sensitivities) / specificities)
        odds = ratios.prod(axis=1) * ill.mean() / (1 - ill.mean())
        ill = odds / (1 + odds)

    items, tests = consensus(results, probabilities=True, return_raters=True)
    tests = tests.sort_values("rater")
    assert items["probability_1"].mean() == pytest.approx(ill.mean(), rel=0.05)
    np.testing.assert_allclose(tests["recall_1"], sensitivities, atol=0.02)
    np.testing.assert_allclose(tests["recall_0"], specificities, atol=0.002)


@pytest.mark.parametrize(
    ("n_labels", "n_raters", "n_items"), [(4, 1000, 1500), (100, 20, 600)], ids=["few ratings a rater", "many labels"]
)
def test_sparse_ratings_beat_the_vote_and_are_calibrated(n_labels, n_raters, n_items):
    matrices = symmetric(np.random.default_rng(1).uniform(0.3, 0.95, n_raters), n_labels)
    ratings, truth, _ = simulate(np.full(n_labels, 1 / n_labels), matrices, n_items, per_item=3)
    items = consensus(ratings)
    accuracy = np.mean(items["label"] == truth)
    assert accuracy > vote_accuracy(ratings, truth)
    assert items["probability"].mean() == pytest.approx(accuracy, abs=0.04)


def test_contrary_and_constant_raters_are_found_out():
    matrices = diagnostic((0.85, 0.85), (0.8, 0.8), (0.75, 0.75), (0.1, 0.1), (0.999, 0.001), (0.999, 0.001))
    ratings, truth, exact = simulate([0.5, 0.5], matrices, 1000)
    items, raters = consensus(ratings, return_raters=True)
    assert np.mean(items["label"] == truth) > np.mean(exact.argmax(axis=1) == truth) - 0.01
    assert raters["rater"].tolist()[:3] == [0, 1, 2]
    np.testing.assert_allclose(raters["balanced_accuracy"][3:], [0.5, 0.5, 0.1], atol=0.03)


def test_shared_errors_lower_the_probabilities():
    positions = np.random.default_rng(0).normal(size=600)
    ratings = on_a_scale(positions, np.zeros(15), steepness=2)
    truth = positions > 0
    accuracy = np.mean(ratings == truth[:, None])
    if_independent = expit((2 * ratings - 1).sum(axis=1) * logit(accuracy))
    items = consensus(ratings, probabilities=True)
    assert log_loss(truth, items["probability_1"]) < 0.8 * log_loss(truth, if_independent)


def test_hard_items_keep_the_label_that_most_raters_give_them():
    # A third of the raters call the middle group 1, and two latent classes put it with the last.
    positions = np.repeat([-4.0, -0.6, 0.8], [700, 300, 200])
    items = consensus(on_a_scale(positions, np.linspace(-0.3, 0.3, 20), steepness=1))
    assert np.mean(items["label"][700:1000] == 0) > 0.6
    assert np.mean(items["label"][1000:] == 1) > 0.9


def test_a_slip_of_a_label_takes_over_no_items():
    positions = np.random.default_rng(0).normal(size=3000)
    ratings = on_a_scale(positions, np.linspace(-1, 1, 3), steepness=4)
    ratings[np.random.default_rng(2).random(ratings.shape) < 0.003] = 2
    assert consensus(ratings, probabilities=True)["probability_2"].mean() < 0.02


def test_copied_rows_add_no_evidence_and_the_order_of_rows_is_nothing():
    ratings, _, _ = simulate([0.6, 0.4], symmetric([0.9, 0.7, 0.7, 0.6], 2), 200)
    doubled = pd.concat([ratings, ratings]).sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(consensus(doubled).sort_values("item", ignore_index=True), consensus(ratings))


def test_a_test_that_is_run_again_is_new_evidence():
    ratings, _, exact = simulate([0.6, 0.4], symmetric([0.8] * 3, 2), 2000)
    items, raters = consensus(ratings.assign(rater="assay"), return_raters=True)
    assert raters["accuracy"].item() == pytest.approx(0.8, abs=0.02)
    assert np.abs(items["probability"] - exact.max(axis=1)).mean() < 0.02


@pytest.mark.parametrize("rows", [["bba"], ["aab", "bbb", "aba"], ["aaa", "bba", "bab", "ccc"]])
def test_a_few_items_follow_the_vote(rows):
    items = consensus(pd.DataFrame(map(list, rows)))
    assert items["label"].tolist() == [max(row, key=row.count) for row in rows]
    assert items["probability"].between(0.55, 0.999).all()


def test_two_raters_who_mirror_each_other_tie(debolt):
    Path("two.csv").write_text("ann,bob\n" + "b,b\n" * 20 + "a,a\n" * 20 + "b,a\na,b\n" * 4)
    result = debolt("consensus", "two.csv", "-o", "out.csv", "--json")
    assert "not who is right" in result.stderr
    ann, bob = json.loads(result.stdout)["raters"]
    assert ann["accuracy"] == pytest.approx(bob["accuracy"])
    assert Path("out.csv").read_text().endswith("47,a,0.5\n48,a,0.5\n")


def test_one_rater_gets_no_probabilities(debolt):
    Path("one.csv").write_text("item,rater,label\nx,ann,cat\ny,ann,dog\nz,ann,\n")
    result = debolt("consensus", "one.csv", "-o", "out.csv", "--json")
    assert Path("out.csv").read_text() == "item,label,probability\nx,cat,\ny,dog,\nz,,\n"
    assert json.loads(result.stdout)["raters"][0]["accuracy"] is None


def test_raters_who_guess_get_a_warning(debolt):
    pd.DataFrame(np.random.default_rng(0).choice(["a", "b"], (200, 4)), columns=list("WXYZ")).to_csv(
        "r.csv", index=False
    )
    assert "only by chance" in debolt("consensus", "r.csv", "-o", "out.csv").stderr


def test_both_layouts_and_both_interfaces_agree(debolt):
    ratings, _, _ = simulate([0.5, 0.3, 0.2], symmetric([0.9, 0.8, 0.7, 0.5], 3), 100, per_item=3)
    items, raters = consensus(ratings, return_raters=True)
    ratings.set_axis(["photo", "who", "said"], axis=1).to_csv("long.csv", index=False)
    wide = ratings.pivot(index="item", columns="rater", values="label").add_prefix("r").rename_axis("photo_id")
    wide["r0"] = wide["r0"].astype("Int64")  # It has 1 where the others have 1.0.
    wide.to_csv("wide.csv", na_rep="NA")

    names = ["--item", "photo", "--rater", "who", "--label", "said"]
    report = json.loads(debolt("consensus", "long.csv", "-o", "a.csv", "--json", *names).stdout)
    printed = debolt("consensus", "wide.csv", "-o", "b.csv").stdout
    for name in ("a.csv", "b.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(name), items, check_dtype=False, atol=1e-4)
    assert [rater["accuracy"] for rater in report["raters"]] == pytest.approx(raters["accuracy"].tolist())
    assert report["expected_wrong"] == pytest.approx(np.sum(1 - items["probability"]))
    assert printed.splitlines()[-1].split()[:3] == ["r3", str(raters["ratings"][3]), f"{raters['accuracy'][3]:.3f}"]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".parquet", ".ecsv", ".fits", ".dta"])
def test_identifiers_and_labels_stay_as_written(debolt, suffix):
    names = ["007", "7", "NA", "1.50", "=1+1", "1e3"]
    labels = ["01", "1", "NA", "=A1", "01", "a b"]
    columns = [np.repeat(names, 3), np.tile(["NA", "01", "1"], 6), np.repeat(labels, 3)]
    formats.write_new(Path(f"in{suffix}"), ["item", "rater", "label"], list(map(pa.array, columns)), from_text=True)
    report = json.loads(debolt("consensus", f"in{suffix}", "-o", f"out{suffix}", "--json").stdout)
    table = formats.read(Path(f"out{suffix}"), None, Reading(header=True))
    assert table.texts(0) == names
    assert table.texts(1) == labels
    assert {rater["rater"] for rater in report["raters"]} == {"NA", "01", "1"}


def test_spellings_that_look_alike_are_one_label():
    ratings = pd.DataFrame({"a": ["cafe\u0301", " tea ", "3.0"], "b": ["café", "tea", "3"], "c": ["café", "tea", "3"]})
    items = consensus(ratings, columns=["a", "b", "c"], probabilities=True)
    assert items["label"].tolist() == ["café", "tea", "3"]
    assert items.filter(like="probability_").shape[1] == 3


def test_codes_for_a_missing_rating():
    ratings = pd.DataFrame({"a": ["x", "NA", "y", "9"], "b": ["x", "NA", "y", "9"], "c": ["x", "y", "y", "x"]})
    assert consensus(ratings, blank=9)["label"].tolist() == ["x", "y", "y", "x"]
    assert consensus(ratings, blank="none", return_raters=True)[1]["ratings"].tolist() == [4, 4, 4]


def test_data_frames_keep_their_types():
    grades = pd.CategoricalDtype(["low", "high"], ordered=True)
    days = pd.date_range("2020-01-01", periods=3)
    wide = pd.DataFrame({"a": ["low", "high", None], "b": ["low", "high", None]}, index=days, dtype=grades)
    items = consensus(wide)
    assert items["item"].tolist() == list(days)
    pd.testing.assert_series_equal(items["label"], pd.Series(["low", "high", None], dtype=grades, name="label"))

    big = 2**62 + 1
    items = consensus(
        pl.DataFrame({"task": [big, big, 2, 2], "worker": list("abab"), "label": [True] * 2 + [False] * 2})
    )
    assert items.select("item", "label").rows() == [(big, True), (2, False)]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"item": [1, 2], "rater": ["a", "b"], "answer": [0, 1]}, {}, "no column 'label'"),
        ({"item": [1, None], "rater": ["a", "b"], "label": [0, 1]}, {}, "row 1, column 'item' is empty"),
        ({"item": [1, 1], "judge": [1, 2], "label": [1, 2]}, {}, "no column 'rater'. Name one"),
        ({"item": [1], "rater": ["a"], "label": [None]}, {}, "has no ratings"),
        ({"item": [1], "rater": ["a"], "label": [0]}, {"label": "item"}, "three different columns"),
        ({"photo": [11, 11, 12], "who": ["a", "b", "a"], "said": [0, 1, 1]}, {}, "If each row is one rating"),
        ({"a": [0, 1, 1], "b": [0, 1, 0], "c": ["pos", "neg", "neg"]}, {}, "values in c are mostly unlike"),
        ({"item": [1, 2] * 15, "rater": [1, 2, 3] * 10, "label": np.arange(30) / 7}, {}, "needs categories"),
    ],
)
def test_tables_that_are_refused(columns, options, message):
    with pytest.raises(InputError, match=message):
        consensus(pd.DataFrame(columns), **options)


def test_outputs_that_are_refused(debolt):
    Path("in.csv").write_text("item,rater,label\nx,ann,cat\nx,bob,cat\n")
    debolt.refuses("consensus", "in.csv", "-o", "in.csv", saying="inputs")
    debolt.refuses("consensus", "in.csv", "-o", "out.png", saying="should be a table")
