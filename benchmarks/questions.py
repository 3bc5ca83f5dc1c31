"""Surveys and quantum counts. The `readout` case needs mthree."""

import numpy as np

from common import deconvolved_ends, ghz, main, show, timed
from debolt import Flip, estimate
from debolt.analysis.readout import better_prior, corrected_distribution


def survey(folder):
    generator, noise = np.random.default_rng(0), Flip(1 / 6)
    truth, groups = np.array([[0.05, 0.1, 0.3, 0.5], [0.5, 0.2, 0.05, 0.1]]), np.repeat([0, 1], [1800, 700])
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
    strings, counts = np.unique(shots, axis=0, return_counts=True)
    model = better_prior(strings, counts, noise, 0).fit(strings, sample_weight=counts)
    return model.prior_.kind, corrected_distribution(model, strings, counts, noise, own=True)


def by_mthree(shots, up, down):
    from mthree import M3Mitigation

    mitigation, qubits = M3Mitigation(), shots.shape[1]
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
        ends = np.array([result.probabilities[(result.strings == bit).all(axis=1)].sum() for bit in (0, 1)])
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
    clean, noise = np.random.default_rng(0).integers(0, 2, (8192, 12)), Flip(*ghz(folder, 12)[1:])
    clean[:, 0] = clean[:, 1:].sum(axis=1) % 2
    shots = noise.corrupt(clean, 1)
    (estimated,), (prior, result) = estimate(shots, noise, parity=True), corrected(shots, noise)
    raw, after = np.mean((-1.0) ** shots.sum(axis=1)), result.probabilities @ (-1.0) ** result.strings.sum(axis=1)
    show(
        "parity",
        raw=raw,
        estimate=estimated.value,
        error=estimated.standard_error,
        corrected_distribution=after,
        prior=prior,
    )


if __name__ == "__main__":
    main([survey, readout, parity], __doc__)
