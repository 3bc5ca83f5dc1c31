"""Pictures and catalogues, learnt from the noisy data alone. Needs scikit-image, PyWavelets, bm3d and pygmmis."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageDraw, ImageFont
from skimage import data
from skimage.restoration import denoise_nl_means, estimate_sigma

from common import main, peak_gigabytes, psnr, show, splits, timed
from debolt import Denoiser, Flip, Gaussian, Mixture, PatchDenoiser
from debolt.pictures.levels import picture_noise_level


def photographs_with_noise():
    for name in ("camera", "astronaut", "coins", "moon"):
        for sigma in (15, 25, 50):
            clean = getattr(data, name)()
            yield f"{name}, noise {sigma}", clean, clean + np.random.default_rng(0).normal(0, sigma, clean.shape), sigma


def error_figures(estimate, guess, clean):
    true = np.mean((guess - clean.astype(float)) ** 2)
    return {"estimated_over_true_error": estimate.value / true, "give_or_take": estimate.standard_error / true}


def photographs(folder):
    scores = []
    for label, clean, noisy, sigma in photographs_with_noise():
        with timed() as seconds:
            model = PatchDenoiser(Gaussian(sigma), random_state=0)
            guess = model.fit_denoise([noisy])[0]
        scores.append(psnr(guess, clean))
        auto = picture_noise_level([noisy]).sigma / sigma
        show(
            label,
            dB=scores[-1],
            seconds=seconds(),
            auto_over_true=auto,
            **error_figures(model.remaining_error_, guess, clean),
        )
    show("mean", dB=np.mean(scores))


def photographs_by_peers(folder):
    import bm3d

    scores = []
    for label, clean, noisy, sigma in photographs_with_noise():
        colour = {"channel_axis": 2 if clean.ndim == 3 else None}
        means = denoise_nl_means(noisy, 5, 6, h=0.8 * sigma, sigma=sigma, **colour)
        level = estimate_sigma(noisy, average_sigmas=clean.ndim == 3, **colour)
        scores.append(psnr(255 * (bm3d.bm3d_rgb if clean.ndim == 3 else bm3d.bm3d)(noisy / 255, sigma / 255), clean))
        show(label, BM3D_dB=scores[-1], non_local_means_dB=psnr(means, clean), estimate_sigma_over_true=level / sigma)
    show("mean", BM3D_dB=np.mean(scores))


def small_pictures(folder):
    for name, sigma in (("lfw", 25), ("mnist", 50)):
        (train, test), noise = splits(folder, name), Gaussian(sigma)
        noisy = noise.corrupt(test, 2)
        with timed() as seconds:
            model = PatchDenoiser(noise, random_state=0).fit(noise.corrupt(train, 1))
            guess = model.denoise(noisy)
        auto = picture_noise_level(noisy).sigma / sigma
        show(
            name,
            dB=psnr(guess, test),
            seconds=seconds(),
            auto_over_true=auto,
            **error_figures(model.remaining_error_, guess, test),
        )


def large(folder):
    for side in (1732, 3464):  # 3 and 12 megapixels
        clean = np.asarray(Image.fromarray(data.astronaut()).resize((side, side), Image.Resampling.LANCZOS))
        noise = np.random.default_rng(0).standard_normal(clean.shape, np.float32)
        noisy = (clean + 25 * noise).round().clip(0, 255).astype(np.uint8)
        del noise
        with timed() as seconds:
            guess = PatchDenoiser(Gaussian(25), random_state=0).fit_denoise([noisy])[0]
        show(f"{side}×{side} in colour", seconds=seconds(), peak_GB=peak_gigabytes(), dB=psnr(guess[::3], clean[::3]))


def dude(noisy, rate, neighbours):
    """Weissman and others' denoiser, with the nearest `neighbours` pixels as context."""
    offsets = sorted(((r, c) for r in range(5) for c in range(5)), key=lambda at: (at[0] - 2) ** 2 + (at[1] - 2) ** 2)
    around = sliding_window_view(np.pad(noisy, 2, constant_values=1), (5, 5)).astype(np.int64)
    context = np.unique(
        sum(around[:, :, r, c] << bit for bit, (r, c) in enumerate(offsets[1 : neighbours + 1])), return_inverse=True
    )[1]
    counts = np.bincount((2 * context + noisy).ravel(), minlength=2 * context.max() + 2)
    same, other = counts[2 * context + noisy], counts[2 * context + 1 - noisy]
    return np.where(same < other * 2 * rate * (1 - rate) / (rate**2 + (1 - rate) ** 2), 1 - noisy, noisy)


def page(folder):
    sheet, generator = Image.new("1", (1000, 1000), 1), np.random.default_rng(0)
    words = [word for word in PatchDenoiser.__doc__.split() if word.isalpha()]
    for line in range(32):
        ImageDraw.Draw(sheet).text(
            (20, 20 + 30 * line), " ".join(generator.choice(words, 18)), 0, ImageFont.load_default(22)
        )
    clean = np.asarray(sheet).astype(np.uint8)
    for rate in (0.05, 0.1):
        noisy, model = Flip(rate).corrupt(clean, 1), PatchDenoiser(Flip(rate), random_state=0)
        with timed() as seconds:
            guess = model.fit_denoise([noisy])[0]
        best = min((dude(noisy, rate, neighbours) != clean).mean() for neighbours in range(4, 21, 2))
        figures = error_figures(model.remaining_error_, guess, clean)
        show(f"text, {rate:.0%} flips", bit_error=(guess != clean).mean(), DUDE=best, seconds=seconds(), **figures)


def catalogue(folder):
    import pygmmis

    generator, count = np.random.default_rng(0), 120_000
    means, roots = generator.normal(0, 2, (6, 5)), generator.normal(0, 0.4, (6, 5, 5))
    picks = generator.choice(6, count, p=generator.dirichlet(np.full(6, 4)))
    clean = means[picks] + (generator.normal(size=(count, 1, 5)) @ roots[picks])[:, 0]
    errors = generator.uniform(0.2, 1.0, clean.shape)
    noisy, train, test = Gaussian(errors).corrupt(clean, 1), slice(0, 100_000), slice(100_000, None)
    with timed() as seconds:
        model = Mixture(random_state=0).fit(noisy[train], errors=errors[train])
    denoiser = Denoiser.around(model)
    true = np.mean((denoiser.denoise(noisy[test], errors=errors[test]) - clean[test]) ** 2)
    figures = {"estimated_over_true_error": denoiser.remaining_error_.value**2 / true}
    show(
        "debolt",
        held_out=model.score(noisy[test], errors=errors[test]),
        components=len(model.weights_),
        seconds=seconds(),
        **figures,
    )
    peer, covariances = pygmmis.GMM(K=6, D=5), errors[:, :, None] ** 2 * np.eye(5)
    with timed() as seconds:
        pygmmis.fit(peer, noisy[train], covar=covariances[train], init_method="kmeans", rng=np.random.RandomState(0))
    show(
        "pyGMMis, told the number of components",
        held_out=peer.logL(noisy[test], covariances[test]).mean(),
        seconds=seconds(),
    )


if __name__ == "__main__":
    main([photographs, photographs_by_peers, small_pictures, large, page, catalogue], __doc__)
