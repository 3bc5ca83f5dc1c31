"""Boltzmann machines with default options: trained on noisy rows, and denoising other noisy rows."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from threadpoolctl import threadpool_limits

from common import (
    deconvolved_ends,
    flat,
    ghz,
    main,
    markov_chains,
    peak_gigabytes,
    psnr,
    show,
    splits,
    thresholded_mnist,
    timed,
)
from debolt import BoltzmannMachine, Flip, Gaussian


def bit_error(label, train, test, rate, seed=0):
    noise = Flip(rate)
    with timed() as seconds:
        model = BoltzmannMachine(noise=noise, random_state=seed).fit(noise.corrupt(train, 2 * seed + 1))
    noisy = noise.corrupt(test, 2 * seed + 2)
    with timed() as denoising:
        wrong = (model.denoise(noisy) != test).mean()
    show(label, bit_error=wrong, fit_seconds=seconds(), rows_a_second=len(test) / denoising(), peak_GB=peak_gigabytes())
    return noisy


def mnist_10(folder):
    bit_error("MNIST, 10% flips", *thresholded_mnist(folder), 0.1)


def mnist_20(folder):
    bit_error("MNIST, 20% flips", *thresholded_mnist(folder), 0.2)


def plants(folder):
    for seed in range(5):
        bit_error(f"plants, seed {seed}", *splits(folder, "plants"), 0.1, seed)


def markov(folder):
    test = markov_chains(10_000, 0.05, seed=10)
    noisy = bit_error("Markov chains", markov_chains(50_000, 0.05, seed=11), test, 0.1)
    seen = np.where(noisy[..., None] == [0, 1], 0.9, 0.1)
    step = np.array([[0.95, 0.05], [0.05, 0.95]])
    forward = seen.copy()
    backward = np.ones_like(seen)
    for index in range(1, 64):
        forward[:, index] *= forward[:, index - 1] @ step
        backward[:, -1 - index] = (backward[:, -index] * seen[:, -index]) @ step
    show("forward-backward", bit_error=((forward * backward).argmax(axis=2) != test).mean())


def ghz_12(folder):
    shots, up, down = ghz(folder, 12)
    model = BoltzmannMachine(noise=Flip(up, down), random_state=0).fit(shots)
    ends = np.exp(model.score_samples([[0] * 12, [1] * 12], noise=None))
    show("P(all 0), P(all 1)", model=ends.round(3), exact=deconvolved_ends(shots, up, down).round(3))


def grey_mnist(folder):
    (train, test) = map(flat, splits(folder, "mnist"))
    noise = Gaussian(50)
    with timed() as seconds:
        model = BoltzmannMachine(noise=noise, random_state=0).fit(noise.corrupt(train, 1).astype(np.float32))
    dB = psnr(model.denoise(noise.corrupt(test[::5], 2)), test[::5])
    show("grey MNIST, noise 50", dB=dB, **model.prior_.describe(), steps=model.recipe_.steps, fit_seconds=seconds())


def lfw(folder):
    (train, test) = map(flat, splits(folder, "lfw"))
    noise = Gaussian(25)
    noisy_train = noise.corrupt(train, 1)
    noisy = noise.corrupt(test, 2)
    with timed() as seconds:
        model = BoltzmannMachine(noise=noise, random_state=0).fit(noisy_train)
    variances, axes = np.linalg.eigh(np.cov(noisy_train.T))
    centre = noisy_train.mean(axis=0)
    wiener = centre + (noisy - centre) @ axes * np.maximum(1 - 625 / variances, 0) @ axes.T
    show("LFW, noise 25", dB=psnr(model.denoise(noisy), test), Wiener_dB=psnr(wiener, test), fit_seconds=seconds())


def filled_by_gaussian(rows, mean, covariance):
    """The rows with their blanks filled, and the sum of the blanks' conditional covariances."""
    precision = np.linalg.inv(covariance)
    filled = np.nan_to_num(rows - mean)
    doubt = np.zeros_like(covariance)
    with threadpool_limits(1):
        for row, pull, blank in zip(filled, filled @ precision, np.isnan(rows), strict=True):
            block = np.ix_(blank, blank)
            conditional = cho_solve(cho_factor(precision[block]), np.eye(blank.sum()), check_finite=False)
            row[blank] = -conditional @ pull[blank]
            doubt[block] += conditional
    return filled + mean, doubt


def faces_with_blanks(folder):
    """Training and test rows, and a function from the filled test rows to their error."""
    generator = np.random.default_rng(0)
    (clean_train, test) = map(flat, splits(folder, "lfw"))
    train, holed = (np.where(generator.random(rows.shape) < 0.3, np.nan, rows) for rows in (clean_train, test))

    def error(filled):
        return np.sqrt(np.mean((filled - test)[np.isnan(holed)] ** 2))

    return train, holed, error


def lfw_blanks(folder):
    train, holed, error = faces_with_blanks(folder)
    with timed() as seconds:
        model = BoltzmannMachine(random_state=0).fit(train)
    with timed() as filling:
        filled = model.denoise(holed)
    show("debolt", error_on_blanks=error(filled), fit_seconds=seconds(), filling_seconds=filling())


def lfw_blanks_by_em(folder):
    train, holed, error = faces_with_blanks(folder)
    mean = np.nanmean(train, axis=0)
    covariance = np.diag(np.nanvar(train, axis=0))
    for iteration in range(1, 11):
        filled, doubt = filled_by_gaussian(train, mean, covariance)
        mean = filled.mean(axis=0)
        covariance = np.cov(filled.T, bias=True) + doubt / len(train)
        if iteration >= 5:
            show(
                f"Gaussian, EM step {iteration}", error_on_blanks=error(filled_by_gaussian(holed, mean, covariance)[0])
            )


def small(folder):
    rows = ghz(folder, 12)[0][:300]
    for noise in (Flip(0.05), Flip(0.05), Gaussian(0.1)):  # The first run also loads the kernels.
        with timed() as seconds:
            BoltzmannMachine(noise=noise, random_state=0).fit(rows)
        show(f"300 rows of 12 columns, {noise}", fit_seconds=seconds())


if __name__ == "__main__":
    main([mnist_10, mnist_20, plants, markov, ghz_12, grey_mnist, lfw, lfw_blanks, lfw_blanks_by_em, small], __doc__)
