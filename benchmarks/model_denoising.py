"""Denoising a model from its own samples. `debolt reproduce` gives the talk's own experiments."""

from itertools import pairwise

import numpy as np

from common import main, show, splits, thresholded_mnist, timed
from debolt import BoltzmannMachine, Flip, Gaussian, denoise_model
from debolt.tasks.measures import frechet_distance, two_sample_accuracy


def known_source(sizes, gaussian):
    generator = np.random.default_rng(1)
    weights = [generator.normal(0, 1 if gaussian else 2.5, pair) for pair in pairwise(sizes)]
    # These biases leave each unit on about half the time.
    biases = [np.zeros(size) for size in sizes]
    for lower, matrix in enumerate(weights):
        if gaussian and lower == 0:
            biases[1] -= (matrix.T @ matrix).sum(axis=0) / 2 / 0.5**2
        else:
            biases[lower] -= matrix.sum(axis=1) / 2
            biases[lower + 1] -= matrix.sum(axis=0) / 2
    return BoltzmannMachine.from_parameters(weights, biases, 0.5 if gaussian else None)


def divergence(source, model):
    """KL from the source, over every string or by quadrature."""
    if source.prior_.kinds.is_discrete.all():
        points = np.arange(2**6)[:, None] >> np.arange(6) & 1
        cell = 1.0
    else:
        axis = np.linspace(-8, 8, 201)
        points = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
        cell = 0.08**2
    wanted, learnt = (each.score_samples(points, noise=None) for each in (source, model))
    return float(cell * np.exp(wanted) @ (wanted - learnt))


def theorem_3(folder):
    for name, sizes in {"RBM": (6, 3), "BDBM": (6, 3, 2), "GBRBM": (2, 3), "GBDBM": (2, 3, 2)}.items():
        source = known_source(sizes, gaussian=name.startswith("G"))
        noise = Flip(0.1) if source.prior_.kinds.is_discrete.all() else Gaussian(0.7)
        noisy = BoltzmannMachine((8, *sizes[2:]), random_state=0).fit(noise.corrupt(source.sample(100_000, 1), 2))
        after = {
            f"from_{count}": divergence(source, denoise_model(noisy, noise, n_samples=count))
            for count in (1000, 10_000, 100_000)
        }
        show(name, KL_before=divergence(source, noisy), **after)


def lfw(folder, hidden=(500,)):
    train, test = (pixels / 255 for pixels in splits(folder, "lfw"))
    noisy = BoltzmannMachine(hidden, covariance="diagonal", random_state=0).fit(train)
    with timed() as seconds:
        denoised = denoise_model(noisy, data=train)
    show("denoising", seconds=seconds())
    for name, model in {"noisy": noisy, "denoised": denoised}.items():
        parts = np.split(model.sample(6000, 1), 3)
        figures = np.mean([(frechet_distance(part, test), two_sample_accuracy(part, test)) for part in parts], axis=0)
        with timed() as seconds:
            result = model.likelihood(test[:500], noise=None)
        scores = {"log_likelihood": result.mean, "converged": result.converged, "scoring_seconds": seconds()}
        show(name, Fréchet_and_two_sample=figures.round(3), **scores)


def lfw_deep(folder):
    """At its default steps. `debolt reproduce lfw` gives it more."""
    lfw(folder, (500, 784, 500))


def mnist(folder):
    """Compare with `denoising.py mnist_10`, which has the same noisy rows."""
    (train, test) = thresholded_mnist(folder)
    noise = Flip(0.1)
    noisy = BoltzmannMachine(random_state=0).fit(noise.corrupt(train, 1))
    given = denoise_model(noisy, noise)
    found = denoise_model(noisy, data=train[:1000])
    before, best, after = (
        fitted.likelihood(test[:2000], noise=None, effort=0.1).mean for fitted in (noisy, given, found)
    )
    show(
        "log-likelihood",
        noisy=before,
        given_noise=best,
        from_clean_rows=after,
        share=(after - before) / (best - before),
    )
    show("told", bit_error=(given.denoise(noise.corrupt(test, 2)) != test).mean())


if __name__ == "__main__":
    main([theorem_3, lfw, lfw_deep, mnist], __doc__)
