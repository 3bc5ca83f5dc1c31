"""`Denoiser` with default options on made-up tables of many kinds, beside the input and each column denoised alone."""

import itertools

import numpy as np
from scipy.special import expit

from common import main, show, timed
from debolt import Denoiser, Flip, Gaussian

SHAPES = [(20, 3), (20, 40), (50, 10), (50, 200), (200, 3), (200, 40), (1000, 10), (1000, 200), (5000, 20)]
REALS = ("independent", "low_rank", "clustered", "heavy_tailed", "heavy_low_rank")
BITS = ("independent", "rare", "low_rank", "clustered")
CELLS = 2000  # Small tables get more seeds, so that each mean has about this many.


def reals(family, rows, columns, generator):
    rank = min(3, columns - 1)
    loadings = generator.normal(size=(rank, columns)) / np.sqrt(rank)
    if family == "independent":
        return generator.normal(size=(rows, columns))
    if family == "heavy_tailed":
        return generator.standard_t(2.5, (rows, columns))
    if family == "clustered":
        centres = generator.normal(size=(4, columns))
        return centres[generator.choice(4, rows, p=[0.4, 0.3, 0.2, 0.1])] + 0.2 * generator.normal(size=(rows, columns))
    return (
        generator.normal(size=(rows, rank)) if family == "low_rank" else generator.standard_t(2.5, (rows, rank))
    ) @ loadings


def bits(family, rows, columns, generator):
    if family == "low_rank":
        shares = expit(3 * reals(family, rows, columns, generator))
    elif family == "clustered":
        shares = np.where(generator.random((4, columns)) < 0.5, 0.02, 0.98)[generator.choice(4, rows)]
    else:
        shares = generator.uniform(0.2, 0.8, columns) if family == "independent" else generator.beta(0.5, 4, columns)
    return (generator.random((rows, columns)) < shares) * 1.0


def alone(noisy, noise):
    """Each column shrunk toward its own mean, or each bit decided by its own column's share."""
    mean = np.nanmean(noisy, axis=0)
    if isinstance(noise, Flip):
        share = ((mean - noise.up) / (1 - 2 * noise.up)).clip(0, 1)
        return np.where(np.isnan(noisy), share > 0.5, np.where(noisy == 1, share > noise.up, share > 1 - noise.up))
    gain = (1 - noise.sigma**2 / np.nanvar(noisy, axis=0, ddof=1)).clip(0)
    return mean + gain * np.nan_to_num(noisy - mean)


def one_run(make, family, shape, noise, twist, seed):
    generator = np.random.default_rng([seed, *shape])
    clean = make(family, *shape, generator)
    if twist == "scales":
        clean *= np.geomspace(0.03, 100, shape[1])
    noisy = noise.corrupt(clean, generator)
    if twist == "blanks":
        noisy[generator.random(shape) < 0.15] = np.nan
    if twist == "repeats":  # A row of reals repeats with its noise, and a row of bits is measured again.
        picks = generator.integers(0, max(shape[0] // 3, 10), shape[0])
        clean, noisy = clean[picks], noisy[picks] if make is reals else noise.corrupt(clean[picks], generator)
    model = Denoiser(noise, blank="none", random_state=seed, n_jobs=1).fit(noisy)
    seen = ~np.isnan(noisy)
    mean, spread = model.posterior(noisy)
    filled = np.where(seen, noisy, np.nanmean(noisy, axis=0))
    guess, filled, power = (mean, filled, 0.5) if make is reals else (mean > 0.5, filled > 0.5, 1)
    errors = [np.mean((result - clean) ** 2) for result in (guess, filled, alone(noisy, noise))]
    claim = model.remaining_error_
    true = np.mean((guess - clean)[seen] ** 2) ** power
    covered = np.mean(np.abs(mean - clean) < 1.96 * spread) if make is reals else np.nan
    held = np.nan if claim is None else claim.low <= true <= claim.high
    return [*errors, covered, held, model.noise_fits_], model.prior_name_


def sweep(make, families, noises, twists):
    results = []
    power = 0.5 if make is reals else 1
    turns = itertools.cycle(twists)
    for family, shape, noise in itertools.product(families, SHAPES, noises):
        twist = next(turns)
        seeds = int(np.clip(CELLS // np.prod(shape), 2, 24))
        with timed() as seconds:
            runs, priors = zip(
                *(one_run(make, family, shape, noise, twist, seed) for seed in range(seeds)), strict=True
            )
        runs = np.ma.masked_invalid(np.array(runs, float))
        ours, given, single, *rest = runs.mean(axis=0).filled(np.nan)
        results.append([(ours / given) ** power, (ours / max(single, 1e-9)) ** power, *rest])
        figures = dict(
            zip(("over_input", "over_alone", "covered", "held", "fits"), np.round(results[-1], 3), strict=True)
        )
        level = next(iter(vars(noise).values()))
        show(f"{family} {shape} {level} {twist}", **figures, prior=max(priors, key=priors.count), s=seconds() / seeds)
    over_input, over_alone, covered, held, fits = np.array(results).T
    show("worst", over_input=over_input.max(), over_alone=over_alone.max(), cells=len(results))
    show("cells that miss", input=np.sum(over_input > 1), alone=np.sum(over_alone > 1.02))
    if make is reals:
        show("95% intervals", least=covered.min(), most=covered.max(), outside=np.sum(np.abs(covered - 0.95) > 0.03))
    show("mean", range_holds=np.nanmean(held), noise_fits=fits.mean())


def real_tables(folder):
    sweep(reals, REALS, [Gaussian(0.2), Gaussian(1.0)], ["plain", "blanks", "scales", "plain", "repeats"])


def bit_tables(folder):
    sweep(bits, BITS, [Flip(0.03), Flip(0.2)], ["plain", "blanks", "plain", "plain", "repeats"])


if __name__ == "__main__":
    main([real_tables, bit_tables], __doc__)
