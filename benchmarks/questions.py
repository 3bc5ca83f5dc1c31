"""Surveys and quantum counts. The `readout` case needs mthree."""

import itertools
import json
from collections import Counter

import numpy as np
import pandas as pd
from scipy.special import expit

from common import deconvolved_ends, ghz, main, show, timed
from debolt import Denoiser, Flip, estimate


def survey(folder):
    generator = np.random.default_rng(0)
    noise = Flip(1 / 6)
    truth = np.array([[0.05, 0.1, 0.3, 0.5], [0.5, 0.2, 0.05, 0.1]])
    groups = np.repeat([0, 1], [1800, 700])
    runs = [
        estimate(noise.corrupt((generator.random((2500, 4)) < truth[groups]) * 1, generator), noise, by=groups)
        for _ in range(2000)
    ]
    for shares, wanted in zip(zip(*runs, strict=True), truth.T.ravel(), strict=True):
        values = np.array([share.value for share in shares])
        covered = np.mean([share.low <= wanted <= share.high for share in shares])
        show(
            f"share {wanted} in {shares[0].rows} rows",
            bias=values.mean() - wanted,
            give_or_take=values.std() / len(values) ** 0.5,
            covered=covered,
        )


def corrected(shots, noise):
    """The prior that was chosen, and each string's probability."""
    model = Denoiser(noise, random_state=0)
    distribution = model.fit_denoise(Counter("".join(map(str, row[::-1])) for row in shots))
    return model.prior_name_, distribution


def weighted(folder, runs=2000, rows=1500):
    """The old are sampled a fifth as often as they occur, and the flip rate differs by row."""
    truth = np.array([0.5, -1, 2, 0.8])
    found = []
    for generator in map(np.random.default_rng, range(runs)):
        old = generator.random(rows) < 1 / 6
        score = generator.normal(size=rows)
        clean = generator.random(rows) < expit(2 * old - 1 + 0.8 * score)
        noise = Flip(generator.choice([0.05, 0.25], (rows, 1)), 0.1)
        on = pd.DataFrame({"old": old, "score": score})
        seen = noise.corrupt(clean[:, None] * 1, generator)
        each = (share for terms in (None, on) for share in estimate(seen, noise, on=terms, sample_weight=1 + 4 * old))
        found.append([(share.value, share.low, share.high) for share in each])
    for name, wanted, (value, low, high) in zip(
        ("share", "intercept", "old", "score"), truth, np.transpose(found, (1, 2, 0)), strict=True
    ):
        show(name, bias=value.mean() - wanted, spread=value.std(), covered=np.mean((low < wanted) & (wanted < high)))


def rare_shares(folder):
    generator = np.random.default_rng(0)
    for rows, share, rate in itertools.product((100, 1000), (0.01, 0.05, 0.3), (0.01, 0.1, 0.25)):
        law = np.array([0.9 - share, 0.1, 0, share])
        noise = Flip(rate)
        covered = []
        for _ in range(600):
            seen = noise.corrupt(
                np.array([[0, 0], [0, 1], [1, 0], [1, 1]])[generator.choice(4, rows, p=law)], generator
            )
            found = (
                estimate(seen, noise)[0],
                estimate(seen, noise, crosstab=True)[3],
                *estimate(seen, noise, parity=True),
            )
            covered.append(
                [result.low <= true <= result.high for result, true in zip(found, (share, share, 0.8), strict=True)]
            )
        figures = dict(zip(("share", "cell", "parity"), np.mean(covered, axis=0).round(3), strict=True))
        show(f"{share} in {rows} rows, flips of {rate}", **figures)


def wide_state(folder):
    matrices = np.array(json.loads((folder / "readout_calibration.json").read_text())["cals"])
    noise = Flip(matrices[:, 1, 0], matrices[:, 0, 1])
    shots = noise.corrupt(np.random.default_rng(0).integers(0, 2, (10_000, 1)).repeat(127, axis=1), 1)
    with timed() as seconds:
        prior, result = corrected(shots, noise)
    show(
        "a perfect GHZ state of 127 qubits", ends=result["0" * 127] + result["1" * 127], prior=prior, seconds=seconds()
    )


def by_mthree(shots, up, down):
    from mthree import M3Mitigation

    mitigation = M3Mitigation()
    qubits = shots.shape[1]
    mitigation.cals_from_matrices(
        [np.array([[1 - u, d], [u, 1 - d]], np.float32) for u, d in zip(up, down, strict=True)]
    )
    keys, counts = np.unique(["".join(map(str, row[::-1])) for row in shots], return_counts=True)
    shares = mitigation.apply_correction(dict(zip(keys.tolist(), counts.tolist(), strict=True)), range(qubits))
    shares = shares.nearest_probability_distribution()
    return np.array([shares.get(bit * qubits, 0) for bit in "01"], float)


def readout(folder):
    for qubits in (5, 8, 12, 16, 20, 27):
        shots, up, down = ghz(folder, qubits)
        with timed() as seconds:
            prior, result = corrected(shots, Flip(up, down))
        ends = np.array([result[bit * qubits] for bit in "01"])
        exact = deconvolved_ends(shots, up, down).round(3) if qubits <= 16 else "too large"
        show(
            f"{qubits} qubits, P(all 0) and P(all 1)",
            debolt=ends.round(3),
            exact=exact,
            mthree=by_mthree(shots, up, down).round(3),
            prior=prior,
            seconds=seconds(),
        )


def parity(folder):
    clean = np.random.default_rng(0).integers(0, 2, (8192, 12))
    noise = Flip(*ghz(folder, 12)[1:])
    clean[:, 0] = clean[:, 1:].sum(axis=1) % 2
    shots = noise.corrupt(clean, 1)
    (estimated,) = estimate(shots, noise, parity=True)
    (prior, result) = corrected(shots, noise)
    raw = np.mean((-1.0) ** shots.sum(axis=1))
    after = sum(p * (-1) ** key.count("1") for key, p in result.items())
    show(
        "parity",
        raw=raw,
        estimate=estimated.value,
        error=estimated.standard_error,
        corrected_distribution=after,
        prior=prior,
    )


if __name__ == "__main__":
    main([survey, weighted, rare_shares, readout, wide_state, parity], __doc__)
