"""The neural prior, learnt from noisy rows and tried on others. A `_ceiling` case learns from clean rows instead."""

from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from common import main, peak_gigabytes, psnr, show, splits, timed
from debolt import (
    Denoiser,
    Flip,
    Gaussian,
    NeuralPrior,
    Poisson,
    denoise_model,
    frechet_distance,
    nearest_distance,
    two_sample_accuracy,
)
from debolt.priors.neural import recipe
from debolt.tasks.plots import draw_panels
from imputation import two_sample_auc

N_TESTED = 2000


def fitted(images, noise):
    with timed() as seconds:
        model = NeuralPrior(noise, random_state=0).fit(images)
    show("fit", steps=model.history_[-1].step, seconds=seconds(), peak_GB=peak_gigabytes())
    return model


def noisy(images, noise, seed):
    return noise.corrupt(images, seed).astype(np.float32)


def show_denoising(model, test, noise):
    test = test[:N_TESTED]
    with timed() as seconds:
        mean, std = model.posterior(noisy(test, noise, 2), noise)
    claimed_over_true = np.sqrt(np.mean(std**2) / np.mean((mean - test) ** 2))
    show("denoising", dB=psnr(mean, test), claimed_over_true_error=claimed_over_true, seconds=seconds())


def show_samples(model, train, test):
    """A sample that is much nearer to a training image than a test image is would be a copy."""
    with timed() as seconds:
        samples = model.sample(N_TESTED)
    show(
        "samples",
        two_sample_accuracy=two_sample_accuracy(samples, test),
        frechet_distance=frechet_distance(samples / 255, test / 255),
        to_nearest_training_image=nearest_distance(samples, train),
        from_test_images=nearest_distance(test, train),
        seconds=seconds(),
    )


def with_missing_pixels(images, seed):
    return np.where(np.random.default_rng(seed).random(images.shape) < 0.3, np.nan, images).astype(np.float32)


def show_imputation(model, test):
    holed = with_missing_pixels(test, 2)
    errors = (model.denoise(holed, None) - test)[np.isnan(holed)]
    show("30% missing", error=np.sqrt(np.mean(errors**2)))


def draw_faces(model, observed):
    panels = [
        ("Noisy faces, which are all that debolt sees", observed[:16]),
        ("The same faces, denoised", model.denoise(observed[:16])),
        ("New faces, drawn from what it learnt", model.sample(16)),
    ]
    draw_panels(Path("faces.png"), panels, columns=1, across=16, limits=(0, 255))


def lfw(folder):
    train, test = splits(folder, "lfw")
    observed = noisy(train, Gaussian(25), 1)
    model = fitted(observed, Gaussian(25))
    draw_faces(model, np.random.default_rng(0).permutation(observed))
    show_denoising(model, test, Gaussian(25))
    show_samples(model, train, test)


def lfw_missing(folder):
    train, test = splits(folder, "lfw")
    show_imputation(fitted(with_missing_pixels(train, 1), None), test)


def lfw_ceiling(folder):
    train, test = splits(folder, "lfw")
    model = fitted(train, None)
    show_denoising(model, test, Gaussian(25))
    show_imputation(model, test)
    show_samples(model, train, test)


def lfw_counts(folder):
    train, test = splits(folder, "lfw")
    show_denoising(fitted(noisy(train, Poisson(5), 1), Poisson(5)), test[:500], Poisson(5))


def lfw_model(folder):
    """A model of noisy faces, as though they were clean, and then that model denoised."""
    train, test = splits(folder, "lfw")
    teacher = fitted(noisy(train, Gaussian(25), 1), None)
    with timed() as seconds:
        student = denoise_model(teacher, Gaussian(25))
    for label, model in {"before": teacher, "after": student}.items():
        show(
            label, two_sample_accuracy=two_sample_accuracy(model.sample(N_TESTED), test), bound=model.score(test[:300])
        )
    show("denoise_model", seconds=seconds(), peak_GB=peak_gigabytes())


def mnist(folder):
    train, test = splits(folder, "mnist")
    show_denoising(fitted(noisy(train, Gaussian(50), 1), Gaussian(50)), test, Gaussian(50))


def mnist_ceiling(folder):
    train, test = splits(folder, "mnist")
    show_denoising(fitted(train, None), test, Gaussian(50))


def loop(folder):
    """What learning from posterior draws adds, in short fits to MNIST."""
    train, test = splits(folder, "mnist")
    observed = noisy(train, Gaussian(50), 1)
    for label, share in {"with draws": recipe._UNDRAWN_SHARE, "without": 1}.items():  # noqa: SLF001
        with patch.object(recipe, "_UNDRAWN_SHARE", share):
            model = NeuralPrior(Gaussian(50), n_steps=700, random_state=0).fit(observed)
        accuracy = two_sample_accuracy(model.sample(1000), test)
        show(label, two_sample_accuracy=accuracy, bound_for_clean_digits=model.score(test[:300], noise=None))
        show_denoising(model, test, Gaussian(50))


def show_bit_error(model, test):
    test = test[:3000]
    with timed() as seconds:
        denoised = model.denoise(Flip(0.1).corrupt(test, 2), Flip(0.1))
    show("10% flips", bit_error=np.mean(denoised != test), seconds=seconds())


def bits(folder):
    train, test = (pixels > 127 for pixels in splits(folder, "mnist"))
    show_bit_error(fitted(Flip(0.1).corrupt(train, 1), Flip(0.1)), test)


def bits_ceiling(folder):
    train, test = (pixels > 127 for pixels in splits(folder, "mnist"))
    show_bit_error(fitted(train, None), test)


def tables(folder):
    for name in ("loans", "diamonds", "churn"):
        rows = pd.read_csv(folder / "tables" / f"{name}.csv.gz").dropna().sample(frac=1, random_state=0)
        n_real = len(rows) // 3
        real = rows[:n_real][:10_000]
        with timed() as seconds:
            fake = Denoiser(prior="neural", random_state=0).fit(rows[n_real:]).sample(len(real))
        show(name, auc=two_sample_auc(real, fake), seconds=seconds(), peak_GB=peak_gigabytes())


if __name__ == "__main__":
    of_faces = [lfw, lfw_missing, lfw_ceiling, lfw_counts, lfw_model]
    main([*of_faces, mnist, mnist_ceiling, loop, bits, bits_ceiling, tables], __doc__)
