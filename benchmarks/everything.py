"""Every command and public method, on small and large inputs, beside a peer or this machine's arithmetic.

Run it with another debolt first on PYTHONPATH to time that one. What it lacks is skipped.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.datasets import load_sample_image
from sklearn.mixture import GaussianMixture
from sklearn.neural_network import BernoulliRBM

import debolt
from common import main, show, timed
from scale import command

SIZES = {"small": (500, 12), "large": (20_000, 60)}


def made_up(kind, rows, columns):
    """Clean rows with a few hidden causes, the same through a noise, and that noise."""
    generator = np.random.default_rng(0)
    clean = np.tanh(generator.normal(size=(rows, 4))) @ generator.normal(size=(4, columns))
    clean = {"bits": (clean > 0) * 1, "categories": np.digitize(clean, [-1, 0, 1]), "reals": clean}[kind]
    noise = debolt.Gaussian(0.5) if kind == "reals" else debolt.Flip(0.1)
    return clean, noise.corrupt(clean, 1), noise


def seconds_of(work):
    try:
        with timed() as seconds:
            work()
    except (AttributeError, TypeError, debolt.InputError):
        return None
    return seconds()


def methods(folder):
    square = np.ones((2048, 2048), np.float32)
    peak = 10 * 2048**3 / seconds_of(lambda: [square @ square for _ in range(10)])
    for kind in ("bits", "categories", "reals"):
        for size, shape in SIZES.items():
            clean, noisy, noise = made_up(kind, *shape)
            machine = debolt.BoltzmannMachine((64,), noise, n_steps=500, random_state=0)
            for model in (machine, debolt.Mixture(8, noise, random_state=0)):
                times = {name: seconds_of(work) for name, work in of_a_model(model, clean, noisy).items()}
                show(f"{size} {kind}, {type(model).__name__}", **times)
            show(f"{size} {kind}", **{name: seconds_of(work) for name, work in of_data(clean, noisy, noise).items()})
            peer = (
                GaussianMixture(8, random_state=0)
                if kind == "reals"
                else BernoulliRBM(64, batch_size=128, n_iter=64_000 // len(noisy))
            )
            a_pass = noisy.size * (8 * shape[1] if kind == "reals" else 64) / peak
            show(f"{size} {kind}, beside", scikit_learn_fit=seconds_of(lambda: peer.fit(noisy)), a_pass_at_peak=a_pass)  # noqa: B023


def of_a_model(model, clean, noisy):
    path = Path(tempfile.gettempdir()) / "debolt-benchmark.safetensors"
    return {
        "fit": lambda: model.fit(noisy),
        "denoise": lambda: model.denoise(noisy),
        "posterior": lambda: model.posterior(noisy),
        "sample_posterior": lambda: model.sample_posterior(noisy),
        "sample": lambda: model.sample(len(noisy)),
        "likelihood": lambda: model.likelihood(noisy[:1000]),
        "transform": lambda: model.transform(noisy),
        "gibbs": lambda: model.gibbs(clean, 10),
        "partial_fit": lambda: model.partial_fit(noisy),
        "save_and_load": lambda: model.save(path) or debolt.load(path),
    }


def of_data(clean, noisy, noise):
    return {
        "Denoiser": lambda: debolt.Denoiser(noise, random_state=0).fit_denoise(noisy),
        "estimate": lambda: debolt.estimate(noisy, noise),
        "frechet_distance": lambda: debolt.frechet_distance(noisy, clean),
        "two_sample_accuracy": lambda: debolt.two_sample_accuracy(noisy, clean),
        "nearest_distance": lambda: debolt.nearest_distance(noisy, clean),
    }


def commands(folder):
    with tempfile.TemporaryDirectory() as scratch:
        for kind, noise, distortion in (("bits", "flip:0.1", "hamming"), ("reals", "gaussian:0.5", "squared")):
            pd.DataFrame(made_up(kind, *SIZES["small"])[1]).add_prefix("x").to_csv(f"{scratch}/{kind}.csv", index=False)
            for words in (
                f"fit {kind}.csv -o model --noise {noise}",
                f"denoise {kind}.csv -o out.csv --model model",
                f"denoise-model model -o other --noise {noise}",
                "sample model -n 1000 -o out.csv",
                f"score model {kind}.csv",
                f"estimate {kind}.csv --noise {noise}",
                f"curve {kind}.csv --distortion {distortion}",
                "info model",
            ):
                command(words, scratch)
        noisy = debolt.Gaussian(20).corrupt(load_sample_image("china.jpg"), 0).clip(0, 255).astype(np.uint8)
        Image.fromarray(noisy).save(f"{scratch}/photo.png")
        command("denoise photo.png -o out.png --noise gaussian:auto", scratch)


def waits(folder):
    """The work that people wait for most, with its errors, since speed mustn't be bought with those."""

    def denoised(label, clean, noisy, noise):
        with timed() as seconds:
            estimate = debolt.Denoiser(noise, random_state=0).fit_denoise(noisy)
        error = np.mean(estimate != clean) if clean.dtype.kind == "i" else np.mean((estimate - clean) ** 2)
        show(label, seconds=seconds(), error=error)

    for kind, distortion in (("bits", "hamming"), ("reals", "squared")):
        clean, noisy, noise = made_up(kind, *SIZES["small"])
        model = debolt.BoltzmannMachine(random_state=0).fit(noisy)  # This also loads the kernels.
        with timed() as seconds:
            debolt.BoltzmannMachine((64,), noise, n_steps=500, random_state=0).fit(noisy)
        show(f"500 steps on {kind}", seconds=seconds())
        with timed() as seconds:
            better = debolt.denoise_model(model, noise, random_state=0)
        show(f"denoise_model on {kind}", seconds=seconds(), log_likelihood=better.score(clean, noise=None))
        with timed() as seconds:
            curve = debolt.rate_distortion(noisy, distortion, random_state=0)
        show(f"curve of {kind}", seconds=seconds(), mean_F=np.mean([point.free_energy for point in curve.points]))
    for kind in ("bits", "categories"):
        denoised(f"Denoiser on large {kind}", *made_up(kind, *SIZES["large"]))
    reals = made_up("reals", 2000, 12)[0]
    for clean, noise in ((reals, debolt.Laplace(0.35)), (np.exp(reals / 2 + 1), debolt.Poisson())):
        denoised(f"Denoiser under {noise.name} noise", clean, noise.corrupt(clean, 1), noise)


def long_table(folder, rows=200_000):
    with tempfile.TemporaryDirectory() as scratch:
        frame = pd.DataFrame(made_up("reals", rows, 20)[1]).add_prefix("x")
        frame[:2000].to_csv(f"{scratch}/few.csv", index=False)
        with timed() as seconds:
            frame.to_csv(f"{scratch}/rows.csv", index=False)
            pd.read_csv(f"{scratch}/rows.csv")
        show("pandas writes and reads it", seconds=seconds())
        command("fit few.csv -o model --noise gaussian:0.5 --components 4", scratch)
        command("denoise rows.csv -o out.csv --model model", scratch)


def longest_table(folder):
    long_table(folder, 1_990_000)


if __name__ == "__main__":
    main([methods, commands, waits, long_table, longest_table], __doc__)
