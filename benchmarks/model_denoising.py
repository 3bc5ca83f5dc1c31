"""Denoising a model from its own samples. `debolt reproduce` gives the talk's own experiments."""

import warnings
from itertools import pairwise

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer, load_digits, make_circles, make_moons
from sklearn.mixture import GaussianMixture
from sklearn.neural_network import BernoulliRBM

from common import main, show, splits, thresholded_mnist, timed
from debolt import BoltzmannMachine, Denoiser, Flip, Gaussian, denoise_model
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


def standardised(rows):
    rows = np.asarray(rows, float)
    return (rows - rows.mean(axis=0)) / rows.std(axis=0)


def small_sets(folder):
    """Give each set's rows, how many the teacher learns from, their noise, and the size of scikit-learn's mixture."""
    abalone = pd.read_csv(folder / "tables/abalone.csv").select_dtypes("float")
    diamonds = pd.read_csv(folder / "tables/diamonds.csv.gz").query("x > 0 and z > 0 and y < 30 and z < 30")
    return {
        "moons": (make_moons(3000, noise=0.04, random_state=0)[0], 1500, Gaussian(0.12), 12),
        "circles": (make_circles(3000, noise=0.02, factor=0.5, random_state=0)[0], 600, Gaussian(0.08), 16),
        "abalone": (standardised(abalone), 1000, Gaussian(0.3), 4),
        "white wine": (standardised(np.load(folder / "wine.npz")["white"]), 1500, Gaussian(0.4), 4),
        "breast cancer": (standardised(load_breast_cancer().data), 300, Gaussian(0.3), 2),
        "diamonds": (standardised(diamonds[["carat", "price", "x", "depth"]]), 2000, Gaussian(0.1), 6),
        "plants": (splits(folder, "plants")[0][:, :32], 400, Flip(0.1), None),
    }


def own_error(folder):
    """Teachers that were fitted to few noisy rows. Each figure is the log-likelihood of other, clean rows."""
    for name, (rows, n_rows, noise, n_components) in small_sets(folder).items():
        rows = np.random.default_rng(0).permutation(rows)
        training, given, test = np.split(rows[: n_rows + 1200], [n_rows, n_rows + 150])
        noisy = noise.corrupt(training, 1)
        teachers = {"debolt's": Denoiser(random_state=0).fit(noisy)}
        if n_components:
            teachers["scikit-learn's"] = GaussianMixture(n_components, random_state=0).fit(noisy)
        show(name, fitted_through_the_noise=Denoiser(noise, random_state=0).fit(noisy).score(test, noise=None))
        for owner, teacher in teachers.items():
            with warnings.catch_warnings(record=True) as caught, timed() as seconds:
                by_noise = denoise_model(teacher, noise, random_state=0)
                by_rows = denoise_model(teacher, data=given, random_state=0)
            scores = {"before": teacher.score(test), "noise": by_noise.score(test), "data": by_rows.score(test)}
            show(f"  {owner}", **scores, warnings=[str(warning.message) for warning in caught], seconds=seconds())


def small_machine(folder):
    """scikit-learn's 64-32 machine, on thresholded 8×8 digits with 10% flips."""
    training, test = np.split(np.random.default_rng(0).permutation(load_digits().data > 7).astype(int), [1400])
    rbm = BernoulliRBM(32, learning_rate=0.02, n_iter=100, random_state=0).fit(Flip(0.1).corrupt(training, 1))
    with timed() as seconds:
        denoised = denoise_model(rbm, Flip(0.1))
    noisy = BoltzmannMachine.from_parameters([rbm.components_.T], [rbm.intercept_visible_, rbm.intercept_hidden_])
    before, after = (model.likelihood(test, effort=0.05).mean for model in (noisy, denoised))
    show("log-likelihood", before=before, after=after, seconds=seconds())


def trained_vae(rows):
    """The VAE of docs/denoising-a-model.md."""
    import torch
    from torch import nn

    class VAE(nn.Module):
        def __init__(self, width, latent=8):
            super().__init__()
            self.latent = latent
            self.encoder = nn.Sequential(nn.Linear(width, 128), nn.SiLU(), nn.Linear(128, 2 * latent))
            self.decoder = nn.Sequential(nn.Linear(latent, 128), nn.SiLU(), nn.Linear(128, width))
            self.log_std = nn.Parameter(torch.tensor(-1.5))

        def loss(self, x):
            mean, log_std = self.encoder(x).chunk(2, dim=1)
            z = mean + log_std.exp() * torch.randn_like(mean)
            fit = torch.distributions.Normal(self.decoder(z), self.log_std.exp()).log_prob(x)
            divergence = (mean**2 + (2 * log_std).exp() - 1) / 2 - log_std
            return (divergence.sum(dim=1) - fit.sum(dim=1)).mean()

        def means(self, n):
            return self.decoder(torch.randn(n, self.latent))

        def sample(self, n):
            means = self.means(n)
            return means + self.log_std.exp() * torch.randn_like(means)

    torch.manual_seed(0)
    model = VAE(rows.shape[1])
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    x = torch.tensor(rows, dtype=torch.float32)
    for _ in range(3000):
        optimiser.zero_grad()
        model.loss(x[torch.randint(len(x), (128,))]).backward()
        optimiser.step()
    return model.requires_grad_(False)


def vae(folder):
    """A VAE of noisy 8×8 digits, whose decoder's means are the baseline. It needs PyTorch."""
    digits = np.random.default_rng(0).permutation(load_digits().data) / 16
    training, given, test = np.split(digits, [1000, 1300])
    noise = Gaussian(0.15)
    model = trained_vae(noise.corrupt(training, 1))
    show("decoder", std=float(model.log_std.exp()))
    samplers = {
        "real digits": lambda n: training[:n],
        "the VAE": lambda n: model.sample(n).numpy(),
        "its decoder's means": lambda n: model.means(n).numpy(),
    }
    for name, how in {"the noise": {"noise": noise}, "clean rows": {"data": given}}.items():
        with timed() as seconds:
            denoised = denoise_model(model, **how, random_state=0)
        show(f"denoising by {name}", student=denoised.summary(), seconds=seconds())
        samplers[f"denoised by {name}"] = denoised.sample
    for name, sample in samplers.items():
        samples = sample(1000)
        show(name, Fréchet=frechet_distance(samples, test), two_sample=two_sample_accuracy(samples, test))


if __name__ == "__main__":
    main([theorem_3, own_error, small_machine, vae, lfw, lfw_deep, mnist], __doc__)
