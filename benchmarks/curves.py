"""Rate-distortion curves against known answers. A gap is in R + βD / ln 2, in bits a row."""

import csv

import numpy as np
from PIL import Image
from scipy.stats import ortho_group

from common import entropy, main, markov_chains, show, splits, timed
from debolt import rate_distortion
from debolt.tasks import plots


def against(label, rows, distortion, betas, truth):
    """`truth` gives D and R in bits for a β. The second half of the rows is held out."""
    train, test = np.split(rows, 2)
    for point in rate_distortion(train, distortion, betas, test=test, random_state=0).points:
        level, rate = truth(point.beta)
        gap = point.rate - rate + point.beta * (point.distortion - level) / np.log(2)
        errors = {"gap": gap, "error": point.free_energy_error / np.log(2), "D_over_true": point.distortion / level}
        show(f"{label}, β = {point.beta:g}", rate=point.rate, **errors, converged=point.converged)


def level_of(beta):
    return 1 / (1 + np.exp(beta))


def independent_bits(folder):
    rows = (np.random.default_rng(1).random((100_000, 20)) < 0.3).astype(np.uint8)
    against(
        "20 bits",
        rows,
        "hamming",
        [1.2, 2, 3],
        lambda b: (20 * level_of(b), 20 * (entropy(0.3) - entropy(level_of(b)))),
    )


def markov(folder):
    def gray(beta):
        return 64 * level_of(beta), 1 + 63 * entropy(0.25) - 64 * entropy(level_of(beta))

    against("64 bits", markov_chains(100_000, 0.25, seed=1), "hamming", [3.6, 4.5], gray)


def nltcs(folder):
    train, test = splits(folder, "nltcs")
    for prior in ("boltzmann", "table"):
        points = rate_distortion(train, "hamming", [1, 2, 3], test=test, prior=prior, random_state=0).points
        show(prior, F=[round(point.free_energy, 3) for point in points])


def gaussian_m20(folder):
    variances = (2 * np.exp(-np.arange(20) / 4)) ** 2
    rows = (
        np.random.default_rng(1).normal(size=(100_000, 20)) * np.sqrt(variances) @ ortho_group.rvs(20, random_state=0)
    )

    def water_filling(beta):
        return np.minimum(variances, 0.5 / beta).sum(), np.log2(np.maximum(2 * beta * variances, 1)).sum() / 2

    against("20 axes", rows, "squared", [0.25, 0.5, 1, 2, 3, 6, 10, 50, 200], water_filling)


def circle(folder):
    generator = np.random.default_rng(1)
    angles = generator.uniform(0, 2 * np.pi, 100_000)
    rows = np.column_stack([np.cos(angles), np.sin(angles)]) + generator.normal(0, 0.1**0.5, (100_000, 2))
    against("circle", rows, "squared", [5], lambda beta: (0.2, 1.5406 / np.log(2)))


def mnist_32(folder):
    """Draws mnist-curve.png in the current folder."""
    train, test = (
        np.stack(
            [Image.fromarray(digit / np.float32(255)).resize((32, 32), Image.Resampling.BILINEAR) for digit in digits]
        )
        for digits in splits(folder, "mnist")
    )
    with timed() as seconds:
        curve = rate_distortion(train, "squared", [0.05, 0.15, 0.3, 0.6, 1.5, 5, 18], test=test[::5], random_state=0)
    with (folder / "nerd_points.csv").open() as file:
        published = [row for row in csv.DictReader(file) if row["source"] == "mnist32"]
    figure = plots.curve_figure(curve)
    for method, label in (("nerd", "NERD"), ("autoencoder_fixed_rate", "autoencoder")):
        pairs = [
            (float(row["D_sum_sq_error"]), float(row["R_bits_per_sample"]))
            for row in published
            if row["method"] == method
        ]
        figure.axes[0].plot(
            *zip(*pairs, strict=True), "s:", markersize=3, label=f"{label}, published, on training rows"
        )
    figure.axes[0].legend()
    figure.savefig("mnist-curve.png", dpi=110)
    for point in curve.points:
        show(
            f"β = {point.beta:g}",
            D=point.distortion,
            rate=point.rate,
            error=point.rate_error,
            converged=point.converged,
        )
    show("MNIST", seconds=seconds())


if __name__ == "__main__":
    main([independent_bits, markov, nltcs, gaussian_m20, circle, mnist_32], __doc__)
