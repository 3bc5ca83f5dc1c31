"""Images and catalogues, learnt from the noisy data alone. Needs scikit-image, bm3d and pygmmis."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import gaussian_filter, maximum_filter, shift
from skimage import data

from common import main, peak_gigabytes, psnr, show, splits, timed
from debolt import Denoiser, Flip, Gaussian, Mixture, PatchDenoiser
from debolt.core.kinds import Kind
from debolt.images.levels import image_noise_level


def error_figures(estimate, guess, clean):
    """Ratios of mean squares, or for bits of the shares that are wrong."""
    true = np.mean((guess - clean.astype(float)) ** 2)
    power = 2 if estimate.kind is Kind.CONTINUOUS else 1
    margin = (estimate.high**power - estimate.low**power) / 4
    return {"estimated_over_true_error": estimate.value**power / true, "give_or_take": margin / true}


def denoised(noisy, noise=None):
    """With the seconds taken, and the root mean square error that is claimed."""
    with timed() as seconds:
        guess = (model := Denoiser(noise, random_state=0)).fit_denoise([noisy])[0]
    return guess, seconds(), model.remaining_error_ and model.remaining_error_.value


def beside_bm3d(label, images, sigma):
    import bm3d

    rows = []
    generator = np.random.default_rng(0)
    denoised(images[0][:64, :64], Gaussian(sigma))  # so that nothing is compiled while it is timed
    for clean in images:
        noisy = clean + generator.normal(0, sigma, clean.shape)
        guess, ours, claimed = denoised(noisy, Gaussian(sigma))
        with timed() as seconds:
            peer = 255 * (bm3d.bm3d_rgb if clean.ndim == 3 else bm3d.bm3d)(noisy / 255, sigma / 255)
        rows.append((psnr(guess, clean), psnr(peer, clean), ours, seconds(), claimed / np.std(guess - clean)))
    figures = dict(zip(("dB", "BM3D_dB", "seconds", "BM3D_seconds"), np.mean(rows, axis=0), strict=False))
    show(f"{label}, noise {sigma}", **figures, claimed_over_true=np.round(np.sort(rows, axis=0)[[0, -1], -1], 2))


def set12(folder):
    for sigma in (15, 25, 50):
        beside_bm3d("Set12", list(np.load(folder / "set12.npz").values()), sigma)


def colour(folder):
    beside_bm3d("astronaut, coffee and chelsea", [data.astronaut(), data.coffee(), data.chelsea()], 25)


def untold(label, noisy, clean, white=255):
    guess, seconds, claimed = denoised(noisy)
    before, after = (psnr(image * (255 / white), clean * (255 / white)) for image in (noisy, guess))
    true = np.sqrt(np.mean(np.square(guess - clean.astype(float))))
    show(label, before=before, dB=after, seconds=seconds, claimed_over_true=claimed and claimed / true)
    return before, after


def cc15(folder):
    shots = np.load(folder / "cc15.npz")
    names = [name.removesuffix("_noisy") for name in shots if name.endswith("_noisy")]
    before, after = np.mean([untold(name, shots[f"{name}_noisy"], shots[f"{name}_clean"]) for name in names], axis=0)
    show("CC15", before=before, dB=after)


def polyu(folder):
    rows = []
    for path in sorted((folder / "polyu").glob("*_noisy.jpg")):
        noisy = np.asarray(Image.open(path))
        clean = np.asarray(Image.open(path.with_name(path.name.replace("_noisy", "_clean"))))
        before, after = untold(path.stem, noisy, clean)
        rows.append((before, after, psnr(denoised(noisy, Gaussian(10))[0], clean)))
    before, after, fixed = np.transpose(rows)
    show("PolyU", before=before.mean(), dB=after.mean(), given_10=fixed.mean(), most_behind=np.max(fixed - after))


def anscombe_bm3d(noisy, clean):
    """BM3D after the generalised Anscombe transform, whose gain and offset are fitted to the clean image."""
    import bm3d

    squares = np.square(noisy - clean).ravel()
    gain, intercept = np.polyfit(clean.ravel(), squares, 1, w=1 / clean.ravel().clip(1))
    counts = noisy / gain + intercept / gain**2
    stable = 2 * np.sqrt(np.maximum(counts + 3 / 8, 0))
    filtered = (stable.max() * bm3d.bm3d(stable / stable.max(), 1 / stable.max())).clip(np.sqrt(3 / 2))
    # Mäkitalo and Foi's closed form for the unbiased inverse.
    powers = np.sqrt(3 / 2) / 4 / filtered - 11 / 8 / filtered**2 + 5 / 8 * np.sqrt(3 / 2) / filtered**3
    return gain * (filtered**2 / 4 + powers - 1 / 8) - intercept / gain


def count_specks(image, noisy, clean):
    """Pixels that stand above all their neighbours by the local noise, where the clean image has no such peak."""
    height = np.sqrt(gaussian_filter(np.square(noisy - clean), 4))
    ring = [[1, 1, 1], [1, 0, 1], [1, 1, 1]]
    peaks = [pixels - maximum_filter(pixels, footprint=ring, mode="mirror") for pixels in (image, clean)]
    return np.count_nonzero(peaks[0] - peaks[1].clip(0) > height)


def lined_up(clean, noisy):
    """The mean of many shots, moved to where this shot has the scene, and that move in pixels."""
    smooth = gaussian_filter(noisy, 1.5)
    smooth_clean = gaussian_filter(clean, 1.5)
    slopes = np.column_stack([*(slope.ravel() for slope in np.gradient(smooth_clean)), smooth_clean.ravel()])
    move = -np.linalg.lstsq(slopes, (smooth - smooth_clean).ravel())[0][:2]
    return shift(clean, move, mode="mirror"), np.hypot(*move)


def microscope(label, noisy, clean):
    noisy = noisy.astype(float)
    clean = clean.astype(float)
    guess, seconds, claimed = denoised(noisy)
    with timed() as peer_seconds:
        peer = anscombe_bm3d(noisy, clean)
    blurs = [gaussian_filter(noisy, width) for width in np.arange(0.5, 3, 0.05)]
    moved, distance = lined_up(clean, noisy)
    for name, truth in ((label, clean), (f"{label}, lined up by {distance:.2f} pixels", moved)):
        show(
            name,
            dB=psnr(guess, truth),
            best_blur=max(psnr(blur, truth) for blur in blurs),
            BM3D=psnr(peer, truth),
            specks=count_specks(guess, noisy, truth),
            light_kept=guess.mean() / noisy.mean(),
            claimed_over_true=claimed and claimed / np.sqrt(np.mean(np.square(guess - truth))),
            time_over_BM3D=seconds / peer_seconds(),
        )


def microscopes(folder):
    denoised(np.random.default_rng(0).poisson(5, (64, 64)))  # so that nothing is compiled while it is timed
    shots = np.load(folder / "confocal.npz")
    for name in ("fish", "mice", "bpae_r"):
        microscope(name, shots[f"{name}_noisy"], shots[f"{name}_clean"])
    shots = np.load(folder / "fluorescence.npz")
    microscope("fluorescence", shots["noisy"], shots["clean"])


def stars(folder):
    """Stars whose peak is five times the noise, and the share of their light that is left within three widths."""
    generator = np.random.default_rng(0)
    down, across = np.indices((384, 384))
    places = np.mgrid[32:384:64, 32:384:64].reshape(2, -1, 1, 1) + generator.uniform(-12, 12, (2, 36, 1, 1))
    squared_distances = np.min((down - places[0]) ** 2 + (across - places[1]) ** 2, axis=0)
    for width in (0.7, 1, 1.5, 2.5):
        light = 50 * np.exp(-squared_distances / (2 * width**2))
        noisy = light + generator.normal(0, 10, light.shape)
        aperture = squared_distances < (3 * width) ** 2
        kept = denoised(noisy + 100)[0][aperture] - 100
        show(f"width {width}", of_true=kept.sum() / light[aperture].sum(), of_seen=kept.sum() / noisy[aperture].sum())


def clean_images(folder):
    images = {name: getattr(data, name)() for name in ("camera", "coffee", "astronaut", "chelsea", "rocket", "coins")}
    images |= {name: getattr(data, name)() for name in ("brick", "gravel", "grass", "page", "logo")}
    images |= np.load(folder / "set12.npz")
    for name, image in images.items():
        pixels = np.atleast_3d(image)[:, :, :3]
        guess = denoised(pixels)[0]
        show(name, dB="unchanged" if np.array_equal(guess, pixels) else psnr(guess, pixels))


def made_up_noise(folder):
    clean = data.camera()[64:320, 128:384].astype(float)
    generator = np.random.default_rng(0)
    white = generator.standard_normal(clean.shape)
    luck = generator.random(clean.shape)
    untold("white", clean + 20 * white, clean)
    untold("correlated", clean + 38 * gaussian_filter(white, 0.7), clean)
    untold("counts", generator.poisson(clean / 4) * 4 + 3 * white, clean)
    untold("5% salt and pepper", np.where(luck < 0.05, 255 * (white > 0), clean), clean)
    untold("hot pixels", np.where(luck < 0.004, 255, (clean + 10 * white).clip(0, 255)), clean)
    untold("speckle", clean * generator.exponential(size=clean.shape), clean)
    untold("heavy tails", clean + 8 * generator.standard_t(3, clean.shape), clean)


def small_images(folder):
    for name, sigma in (("lfw", 25), ("mnist", 50)):
        (train, test) = splits(folder, name)
        noise = Gaussian(sigma)
        noisy = noise.corrupt(test, 2)
        with timed() as seconds:
            model = PatchDenoiser(noise, random_state=0).fit(noise.corrupt(train, 1))
            guess = model.denoise(noisy)
        auto = image_noise_level(noisy).sigma / sigma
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
            guess = Denoiser().fit_denoise([noisy])[0]
        show(f"{side}×{side} in colour", seconds=seconds(), peak_GB=peak_gigabytes(), dB=psnr(guess[::3], clean[::3]))


def dude(noisy, rate, neighbours):
    """Weissman and others' denoiser, with the nearest `neighbours` pixels as context."""
    offsets = sorted(
        ((r, c) for r in range(5) for c in range(5)), key=lambda index: (index[0] - 2) ** 2 + (index[1] - 2) ** 2
    )
    around = sliding_window_view(np.pad(noisy, 2, constant_values=1), (5, 5)).astype(np.int64)
    context = np.unique(
        sum(around[:, :, r, c] << bit for bit, (r, c) in enumerate(offsets[1 : neighbours + 1])), return_inverse=True
    )[1]
    counts = np.bincount((2 * context + noisy).ravel(), minlength=2 * context.max() + 2)
    same = counts[2 * context + noisy]
    other = counts[2 * context + 1 - noisy]
    return np.where(same < other * 2 * rate * (1 - rate) / (rate**2 + (1 - rate) ** 2), 1 - noisy, noisy)


def page(folder):
    sheet = Image.new("1", (1000, 1000), 1)
    generator = np.random.default_rng(0)
    words = [word for word in PatchDenoiser.__doc__.split() if word.isalpha()]
    for line in range(32):
        ImageDraw.Draw(sheet).text(
            (20, 20 + 30 * line), " ".join(generator.choice(words, 18)), 0, ImageFont.load_default(22)
        )
    clean = np.asarray(sheet).astype(np.uint8)
    for rate in (0.05, 0.1):
        noisy = Flip(rate).corrupt(clean, 1)
        model = PatchDenoiser(Flip(rate), random_state=0)
        with timed() as seconds:
            guess = model.fit_denoise([noisy])[0]
        best = min((dude(noisy, rate, neighbours) != clean).mean() for neighbours in range(4, 21, 2))
        figures = error_figures(model.remaining_error_, guess, clean)
        show(f"text, {rate:.0%} flips", bit_error=(guess != clean).mean(), DUDE=best, seconds=seconds(), **figures)


def catalogue(folder):
    import pygmmis

    generator = np.random.default_rng(0)
    count = 120_000
    means = generator.normal(0, 2, (6, 5))
    roots = generator.normal(0, 0.4, (6, 5, 5))
    picks = generator.choice(6, count, p=generator.dirichlet(np.full(6, 4)))
    clean = means[picks] + (generator.normal(size=(count, 1, 5)) @ roots[picks])[:, 0]
    errors = generator.uniform(0.2, 1.0, clean.shape)
    noisy = Gaussian(errors).corrupt(clean, 1)
    train = slice(0, 100_000)
    test = slice(100_000, None)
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
    peer = pygmmis.GMM(K=6, D=5)
    covariances = errors[:, :, None] ** 2 * np.eye(5)
    with timed() as seconds:
        pygmmis.fit(peer, noisy[train], covar=covariances[train], init_method="kmeans", rng=np.random.RandomState(0))
    show(
        "pyGMMis, told the number of components",
        held_out=peer.logL(noisy[test], covariances[test]).mean(),
        seconds=seconds(),
    )


if __name__ == "__main__":
    real = [microscopes, cc15, polyu, clean_images]
    main([set12, colour, *real, made_up_noise, stars, small_images, large, page, catalogue], __doc__)
