"""Shares, parities and quantum counts."""

import json
import tracemalloc
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from debolt import Denoiser, Flip, Gaussian, InputError, estimate
from oracles import bits


def test_shares_are_unbiased_and_their_intervals_cover():
    truth = np.tile([0.05, 0.3], 500)
    noise = Flip(1 / 6, 0.1)
    answers = noise.corrupt((np.random.default_rng(0).random((600, 1000)) < truth) * 1.0, 1)
    answers[::7, ::3] = np.nan
    shares = estimate(answers, noise)
    scores = np.array(
        [(share.value - wanted) / share.standard_error for share, wanted in zip(shares, truth, strict=True)]
    )
    assert abs(np.mean([share.value for share in shares] - truth)) < 0.003
    assert scores.std() == pytest.approx(1, abs=0.07)
    assert (
        0.93 < np.mean([share.low <= wanted <= share.high for share, wanted in zip(shares, truth, strict=True)]) < 0.97
    )


def test_crosstabs_and_parity_invert_the_channel_exactly():
    """These counts are just what 0.5, 0, 0, 0.5 gives through the channel."""
    noise = Flip([0.1, 0.2], [0.3, 0])
    counts = [360, 90 + 150, 40, 10 + 350]
    np.testing.assert_allclose(
        [s.value for s in estimate(bits(2), noise, crosstab=True, repeats=counts)], [0.5, 0, 0, 0.5], atol=1e-12
    )
    (parity,) = estimate(bits(2), noise, parity=True, repeats=counts)
    assert (parity.value, parity.rows) == (pytest.approx(1), 1000)


@pytest.mark.parametrize(
    ("share", "rows", "rate"), [(0.01, 100, 0.01), (0.01, 100, 0.15), (0.05, 100, 0.1), (0.3, 30, 0.2)]
)
def test_intervals_of_rare_cells_and_parities_cover(share, rows, rate):
    generator = np.random.default_rng(0)
    law = np.array([0.9 - share, 0.05, 0.05, share])
    surveys = [Flip(rate).corrupt(bits(2)[generator.choice(4, rows, p=law)], generator) for _ in range(300)]
    each_survey = partial(estimate, np.vstack(surveys), Flip(rate), by=np.arange(300).repeat(rows))
    crosstabs = each_survey(crosstab=True)
    cells = [cell for cell in crosstabs if cell.name == crosstabs[-1].name]
    firsts = each_survey()[:300]
    assert all(0 <= result.low < result.high <= 1 for result in cells + firsts if result.noise_fits)
    for found, true in ((cells, share), (firsts, 0.05 + share), (each_survey(parity=True), 0.8)):
        assert [result.group for result in found] == list(range(300))
        assert np.mean([result.low <= true <= result.high for result in found]) > 0.92


@pytest.mark.parametrize("rate", [0.001, 0.01, 0.25])
def test_no_share_in_100_rows_is_covered_less_than_93_times_in_100(rate):
    ones = np.arange(101)
    shares = np.linspace(0.01, 0.99, 500)[:, None]
    found = [estimate([[0], [1]], Flip(rate), repeats=[100 - count, count])[0] for count in ones]
    low, high = np.array([[share.low, share.high] for share in found]).T
    covered = binom.pmf(ones, 100, rate + shares * (1 - 2 * rate)) * ((low <= shares) & (shares <= high))
    assert 0.93 < covered.sum(axis=1).min() < covered.sum(axis=1).mean() < 0.97


def test_a_share_that_flips_cannot_give_is_named(debolt):
    np.save("answers.npy", np.arange(1000) < 83)
    result = debolt("estimate", "answers.npy", "--noise", "flip:0.1667", "--json")
    (share,), fits = json.loads(result.stdout).values()
    assert (share["low"], share["high"], fits) == (None, None, False)
    assert "contradicts the noise" in result.stderr


def test_rates_over_a_half_are_a_crosswise_design():
    (share,) = estimate((np.arange(1000) < 650)[:, None], Flip(0.75))
    assert share.value == pytest.approx(0.2)
    assert share.low < 0.2 < share.high


def test_means_weigh_by_the_error_bars():
    generator = np.random.default_rng(0)
    errors = np.geomspace(0.01, 100, 200)[:, None].repeat(400, axis=1)
    shares = estimate(generator.normal(5, np.hypot(0.1, errors)), Gaussian(errors))
    best = np.sum(1 / (0.01 + errors[:, 0] ** 2)) ** -0.5
    assert np.std([share.value for share in shares]) == pytest.approx(best, rel=0.1)
    assert 0.92 < np.mean([share.low < 5 < share.high for share in shares]) < 0.98


def test_a_stand_in_is_refused_in_an_array_too():
    values = np.append(np.random.default_rng(0).normal(size=50), -9999)[:, None]
    with pytest.raises(InputError, match="row 51, column 1: -9999"):
        estimate(values, Gaussian(0.5))
    assert estimate(values, Gaussian(0.5), blank=-9999)[0].value == pytest.approx(values[:-1].mean())


def test_only_the_bits_asked_about_need_a_calibration(debolt):
    (debolt.folder / "counts.json").write_text('{"000": 90, "111": 10}')
    (debolt.folder / "cal.json").write_text(
        json.dumps({"cals": [np.eye(2).tolist(), [[0.5] * 2] * 2, np.eye(2).tolist()]})
    )
    printed = debolt("estimate", "counts.json", "--noise", "flip:@cal.json", "--parity", "--columns", "0,2", "--json")
    assert json.loads(printed.stdout)["estimates"][0]["value"] == 1


def test_a_perfect_state_of_127_qubits_comes_back_whole():
    generator = np.random.default_rng(0)
    noise = Flip(*np.minimum(generator.lognormal(-4, 1, (2, 127)), 0.4))
    shots = noise.corrupt(generator.integers(0, 2, (3000, 1)).repeat(127, axis=1), 1)
    counts = Counter("".join(map(str, row[::-1])) for row in shots)
    corrected = Denoiser(noise, random_state=0).fit_denoise(counts)
    assert [corrected[bit * 127] for bit in "01"] == pytest.approx([0.5, 0.5], abs=0.03)


def test_memory_goes_by_distinct_strings():
    tracemalloc.start()
    corrected = Denoiser(Flip(0.1), random_state=0).fit_denoise({"0": 27_000_000, "1": 63_000_000})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert corrected["1"] == pytest.approx(0.75, abs=1e-4)
    assert peak < 60e6


def test_means_by_group():
    shares = estimate(pd.DataFrame({"mass": [1, 3, 10, np.nan]}), Gaussian(1), by=["a", "a", "b", "b"])
    assert [(share.name, share.group, share.value, share.rows) for share in shares] == [
        ("mass", "a", 2, 2),
        ("mass", "b", 10, 1),
    ]
    assert shares[0].standard_error == 1


def test_groups_from_data_frames():
    groups = pd.DataFrame({"g": pd.array(["a", None, "a"], "string"), "h": [1, 2, 1]})
    for by, wanted in ((groups["g"], ["a", None]), (groups[["g"]], ["a", None]), (groups, [("a", 1), (None, 2)])):
        shares = estimate([[1.0], [5], [3]], Gaussian(1), by=by)
        assert [(share.group, share.value) for share in shares] == list(zip(wanted, [2, 5], strict=True))


def test_estimate_by_group_from_a_table(debolt):
    rows = [f"{n:03d},{'north' if n < 60 else '7'},{'Yes' if n % 2 or n >= 90 else 'No'}" for n in range(100)]
    (debolt.folder / "s.csv").write_text("\n".join(["id,region,lied", *rows]))
    printed = json.loads(debolt("estimate", "s.csv", "--noise", "flip:0.1", "--by", "region", "--json").stdout)[
        "estimates"
    ]
    assert [(e["name"], e["group"], round(e["value"], 5)) for e in printed] == [
        ("lied", "north", 0.5),
        ("lied", "7", 0.65625),
    ]


def write_counts(path, shots, cut=None):
    keys, counts = np.unique(["".join(map(str, row[::-1])) for row in shots], return_counts=True)
    path.write_text(
        json.dumps({key[:cut] + f" {key[cut:]}" * bool(cut): int(n) for key, n in zip(keys, counts, strict=True)})
    )


def test_counts_are_in_qiskits_order_with_mthrees_calibration(debolt):
    up = np.array([0.2, 0.01, 0.05])
    down = np.array([0.02, 0.1, 0.3])
    write_counts(debolt.folder / "counts.json", Flip(up, down).corrupt(np.tile([0, 1, 1], (20_000, 1)), 0), cut=1)
    matrices = [[[1 - u, d], [u, 1 - d]] for u, d in zip(up, down, strict=True)]
    (debolt.folder / "cal.json").write_text(json.dumps({"cals": [matrices[2], None, matrices[0], matrices[1]]}))
    noise = "--noise", "flip:@cal.json"
    debolt("denoise", "counts.json", "-o", "out.json", *noise, "--qubits", "2,3,0")
    corrected = json.loads((debolt.folder / "out.json").read_text())
    assert corrected["1 10"] > 0.98
    assert min(corrected.values()) >= 0
    assert sum(corrected.values()) == pytest.approx(1)
    printed = debolt("estimate", "counts.json", *noise, "--qubits", "2,3,0", "--columns", "2,0", "--json").stdout
    assert [e["value"] for e in json.loads(printed)["estimates"]] == pytest.approx([1, 0], abs=0.02)
    debolt.refuses("denoise", "counts.json", "-o", "x.json", *noise, saying="--qubits")
    debolt.refuses(
        "denoise", "counts.json", "-o", "x.json", *noise, "--qubits", "0,1,2", saying="no calibration for qubit 1"
    )


def test_correcting_counts_does_not_lose_a_parity(debolt):
    clean = np.random.default_rng(0).integers(0, 2, (8192, 12))
    clean[:, 0] = clean[:, 1:].sum(axis=1) % 2
    shots = Flip(0.035).corrupt(clean, 1)
    write_counts(debolt.folder / "counts.json", shots)
    debolt("denoise", "counts.json", "-o", "out.json", "--noise", "flip:0.035")
    parity = sum(
        share * (-1) ** key.count("1") for key, share in json.loads((debolt.folder / "out.json").read_text()).items()
    )
    assert parity > np.mean((-1.0) ** shots.sum(axis=1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"01": 1, "1": 2}', "has 1 bits"),
        ('{"0x3": 5, "11": 2}', "isn't a string of 0s and 1s"),
        ('{"01": 0.5}', "whole number"),
        ("[1, 2]", "bit strings"),
        ('{"01": ', "line 1"),
    ],
)
def test_bad_counts(debolt, text, message):
    (debolt.folder / "counts.json").write_text(text)
    debolt.refuses("estimate", "counts.json", "--noise", "flip:0.1", saying=message)


def test_a_data_frame_is_grouped_by_a_column_of_its_own():
    frame = pd.DataFrame({"yes": [1, 1, 0, 0, 0, 1], "town": list("aaabbb")})
    shares = estimate(frame, Flip(0), by="town")
    assert {share.group: share.value for share in shares} == pytest.approx({"a": 2 / 3, "b": 1 / 3})


@pytest.mark.parametrize("useless", [0, 10])
def test_error_bars_that_grow_with_the_value_do_not_bias_the_mean(useless):
    generator = np.random.default_rng(0)
    clean = generator.lognormal(2, 1, (2000, 1))
    errors = 0.2 * clean
    errors[:useless] = 1e6
    (mean,) = estimate(generator.normal(clean, errors), Gaussian(errors), blank="none")
    assert mean.low < clean.mean() < mean.high < mean.low + 2
