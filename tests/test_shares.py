"""Shares, parities and quantum counts."""

import json

import numpy as np
import pandas as pd
import pytest

from debolt import Flip, Gaussian, estimate
from oracles import bits


def test_shares_are_unbiased_and_their_intervals_cover():
    truth, noise = np.tile([0.05, 0.3], 500), Flip(1 / 6, 0.1)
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
    noise, counts = Flip([0.1, 0.2], [0.3, 0]), [360, 90 + 150, 40, 10 + 350]
    np.testing.assert_allclose(
        [s.value for s in estimate(bits(2), noise, crosstab=True, sample_weight=counts)], [0.5, 0, 0, 0.5], atol=1e-12
    )
    (parity,) = estimate(bits(2), noise, parity=True, sample_weight=counts)
    assert (parity.value, parity.rows) == (pytest.approx(1), 1000)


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
    up, down = np.array([0.2, 0.01, 0.05]), np.array([0.02, 0.1, 0.3])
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
        ('{"0x3": 5}', "Hexadecimal"),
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
