"""Pin the outputs of a spread of seeded cases, to show that a change to the code has changed no result.

    python benchmarks/pins.py record before.npz     # on the old code
    python benchmarks/pins.py compare before.npz    # on the new code, on the same machine

Further words pick the cases whose names contain them. Only the manual's names are used, so it runs on any release.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits, load_iris, load_sample_image, load_wine

import debolt
from debolt import BoltzmannMachine, Confusion, Denoiser, Flip, Gaussian, Laplace, Mixture, PatchDenoiser, Poisson

CASES = {}
SEEDED = {"random_state": 0, "n_jobs": 1}


def case(function):
    CASES[function.__name__] = function
    return function


def with_missing(table, share=0.1):
    is_missing = np.random.default_rng(1).random(table.shape) < share
    if isinstance(table, pd.DataFrame):
        return table.mask(is_missing)
    return np.where(is_missing, np.nan, table)


def people(n_rows=240):
    generator = np.random.default_rng(0)
    age = generator.integers(18, 70, n_rows)
    return pd.DataFrame(
        {
            "age": age,
            "job": np.select([age < 30, age > 60], ["study", "retired"], "work"),
            "income": (age + generator.normal(0, 6, n_rows)).round(1),
            "owns": np.where(generator.random(n_rows) < age / 80, "yes", "no"),
            "rating": generator.binomial(5, age / 80),
        }
    )


def digit_bits(n_rows=400):
    return Flip(0.1).corrupt(load_digits().data[:n_rows] > 7, 0)


def wines():
    values = load_wine().data[:, :6]
    return (values - values.mean(axis=0)) / values.std(axis=0)


def photograph(side=72):
    return load_sample_image("china.jpg")[150 : 150 + side, 100 : 100 + side]


def all_answers(model, rows, **noise):
    return model.denoise(rows, **noise), *model.posterior(rows, **noise), model.sample(5), model.score(rows, **noise)


def verdict(denoiser):
    error = denoiser.remaining_error_
    return denoiser.prior_name_, denoiser.noise_fits_, error and (error.value, error.low, error.high)


@case
def table_imputation():
    table = with_missing(people())
    model = Denoiser(**SEEDED).fit(table)
    return *all_answers(model, table), model.draws(table, 2), verdict(model)


@case
def table_with_noises():
    table = with_missing(people())
    model = Denoiser({"job": Flip(0.2), "income": Gaussian(3), "owns": Flip(0.05, 0.1)}, **SEEDED)
    return model.fit_denoise(table), verdict(model), model.transform(table[:20])


@case
def table_confusion():
    flowers = load_iris(as_frame=True).frame
    noise = Confusion([[0.8, 0.2, 0], [0.1, 0.8, 0.1], [0.05, 0.15, 0.8]])
    flowers["target"] = noise.corrupt(flowers["target"], 0)
    model = Denoiser({"target": noise}, **SEEDED)
    return model.fit_denoise(flowers), verdict(model)


@case
def table_error_bars():
    errors = np.random.default_rng(0).lognormal(-1, 0.7, (178, 3))
    values = Gaussian(errors).corrupt(wines()[:, :3], 0)
    table = pd.DataFrame(np.hstack([values, errors]), columns=[*"abc", "a_err", "b_err", "c_err"])
    table["a_b_corr"] = 0.3
    model = Denoiser("gaussian:{}_err", **SEEDED)
    return model.fit_denoise(table), verdict(model), model.transform(table[:20])


@case
def table_limits():
    table = pd.DataFrame(np.exp(wines()[:, :3] / 2).round(2), columns=[*"abc"])
    table["a"] = table["a"].astype(str).where(table["a"] > 0.7, "<0.7")
    return Denoiser(prior=Mixture(2), **SEEDED).fit_denoise(table)


@case
def mixture_gaussian():
    rows = with_missing(Gaussian(0.4).corrupt(wines(), 0))
    model = Mixture(noise=Gaussian(0.4), **SEEDED).fit(rows)
    return *all_answers(model, rows), model.sample_posterior(rows[:5], 2)


@case
def mixture_wide():
    rows = Gaussian(2).corrupt(load_digits().data[:300], 0)
    return *all_answers(Mixture(3, Gaussian(2), **SEEDED).fit(rows), rows), Mixture(1).fit(with_missing(rows)).means_


@case
def mixture_laplace_and_poisson():
    laplace = Laplace(0.3).corrupt(wines()[:, :3], 0)
    counts = Poisson(1, 0.5).corrupt(np.exp(1 + wines()[:, :3] / 2), 0)
    return (
        *all_answers(Mixture(2, Laplace(0.3), **SEEDED).fit(laplace), laplace),
        *all_answers(Mixture(2, Poisson(1, 0.5), **SEEDED).fit(counts), counts),
    )


@case
def mixture_binary():
    model = Denoiser(Flip(0.1), "mixture", **SEEDED).fit(digit_bits())
    one_hot = pd.get_dummies(people()[["job", "rating"]].astype(str)).to_numpy(float)
    return *all_answers(model, digit_bits()), verdict(model), *all_answers(Mixture(2, **SEEDED).fit(one_hot), one_hot)


@case
def counts():
    shots = {"000": 3650, "111": 3420, "001": 110, "010": 90, "100": 70, "110": 230, "101": 190, "011": 240}
    model = Denoiser(Flip(0.02, 0.05), **SEEDED)
    return model.fit_denoise(shots), verdict(model), Denoiser(Flip(0.03), "table", **SEEDED).fit(shots).sample(5)


@case
def machine_binary():
    model = BoltzmannMachine((24,), Flip(0.1), n_steps=200, **SEEDED).fit(digit_bits())
    rows = digit_bits(30)
    likelihood = model.likelihood(rows, effort=0.01)
    return model.posterior(rows), model.sample(5), model.transform(rows), model.gibbs(rows, 3, 0), likelihood.rows


@case
def machine_deep():
    rows = digit_bits()[:, 16:32]
    model = BoltzmannMachine((6, 4), Flip(0.1), n_steps=150, **SEEDED).fit(rows)
    return *all_answers(model, rows), model.partial_fit(rows).components_, [check.held_out for check in model.history_]


@case
def machine_gaussian():
    rows = with_missing(Gaussian(0.4).corrupt(wines(), 0))
    full = BoltzmannMachine((6,), Gaussian(0.4), n_steps=100, **SEEDED).fit(rows)
    diagonal = BoltzmannMachine((20,), Laplace(0.3), covariance="diagonal", n_steps=40, **SEEDED).fit(rows)
    return *all_answers(full, rows), diagonal.posterior(rows[:20]), diagonal.sample(5)


@case
def machine_mixed():
    table = with_missing(people())
    model = Denoiser({"job": Flip(0.2)}, BoltzmannMachine((6,), n_steps=100), **SEEDED).fit(table)
    return *all_answers(model, table), verdict(model)


@case
def estimates():
    table = people(600)
    table["owns"] = table["owns"] == "yes"
    questions = [{}, {"by": "job"}, {"on": ["age", "job"]}, {"sample_weight": "age"}]
    shares = [debolt.estimate(table, {"owns": Flip(0.1)}, **question) for question in questions]
    shares.append(debolt.estimate(table, {"income": Gaussian(3), "job": Flip(0.1)}))
    shares.append(debolt.estimate(digit_bits()[:, 26:29], Flip(0.1), crosstab=True))
    return [(share.name, share.value, share.low, share.high) for answers in shares for share in answers]


@case
def curves():
    hamming = debolt.rate_distortion(digit_bits()[:, 24:32], "hamming", [2], prior="table", random_state=0)
    squared = debolt.rate_distortion(wines(), "squared", [0.5, 2], prior="mixture", random_state=0)
    return [(point.distortion, point.rate, point.code_distortion) for point in hamming.points + squared.points]


@case
def model_denoising():
    clean = wines()
    noisy = Mixture(2, **SEEDED).fit(Gaussian(0.5).corrupt(clean, 0))
    by_noise = debolt.denoise_model(noisy, Gaussian(0.4), n_samples=2000)
    by_data = debolt.denoise_model(noisy, data=clean, n_samples=2000)
    return by_noise.sample(5), by_data.sample(5), debolt.frechet_distance(by_noise.sample(200), clean)


@case
def image_given_noise():
    model = Denoiser(Gaussian(20), **SEEDED)
    return model.fit_denoise([Gaussian(20).corrupt(photograph(), 0)]), verdict(model)


@case
def image_estimated_noise():
    counts = 4 * np.random.default_rng(0).poisson(photograph(128)[..., 1] / 8)
    model = Denoiser(**SEEDED)
    return model.fit_denoise([counts]), verdict(model)


@case
def image_patches():
    grey = Gaussian(20).corrupt(photograph(48)[..., 1], 0)
    two_tones = Flip(0.05).corrupt(photograph(48)[..., 1] > 128, 0)
    return (
        PatchDenoiser(Gaussian(20), 5, **SEEDED).fit([grey]).denoise([grey[:24]]),
        PatchDenoiser(Flip(0.05), 3, **SEEDED).fit_denoise([two_tones]),
    )


@case
def files():
    with tempfile.TemporaryDirectory() as folder:
        with_missing(people()).to_csv(Path(folder, "people.csv"), index=False)
        model = Denoiser("job=flip:0.2", Mixture(2), **SEEDED).fit(Path(folder, "people.csv"))
        model.save(Path(folder, "model"))
        return Denoiser.around(debolt.load(Path(folder, "model"))).denoise(Path(folder, "people.csv"))


def flattened(result):
    """Yield every number and label in a result."""
    if isinstance(result, pd.DataFrame):
        result = result.to_numpy(object)
    if isinstance(result, dict):
        result = list(result.items())
    if isinstance(result, list | tuple):
        for part in result:
            yield from flattened(part)
    else:
        yield from np.ravel(result).tolist()


def outputs_of(name):
    values = list(flattened(CASES[name]()))
    numbers = np.array([value for value in values if isinstance(value, int | float)], float)
    labels = np.array([str(value) for value in values if not isinstance(value, int | float)])
    return {f"{name}.numbers": numbers, f"{name}.labels": labels}


def difference(name, outputs, pinned):
    """Describe how a case's outputs differ from the pinned ones, or return None."""
    numbers = outputs[f"{name}.numbers"]
    pinned_numbers = pinned[f"{name}.numbers"]
    if not np.array_equal(outputs[f"{name}.labels"], pinned[f"{name}.labels"]) or len(numbers) != len(pinned_numbers):
        return "its labels or shapes differ"
    is_close = np.isclose(numbers, pinned_numbers, rtol=1e-9, atol=1e-12, equal_nan=True)
    if is_close.all():
        return None
    return f"{np.mean(~is_close):.1%} of its numbers differ, by up to {np.nanmax(np.abs(numbers - pinned_numbers)):.3g}"


def main(action, path, *words):
    names = [name for name in CASES if not words or any(word in name for word in words)]
    pinned = dict(np.load(path)) if Path(path).exists() else {}
    n_changed = 0
    for name in names:
        start = time.process_time()
        outputs = outputs_of(name)
        change = difference(name, outputs, pinned) if action == "compare" else None
        print(
            f"{name}: {change or 'same' if action == 'compare' else 'recorded'} ({time.process_time() - start:.1f} s)"
        )
        n_changed += change is not None
        pinned |= outputs
    if action == "record":
        np.savez_compressed(path, **pinned)
    return n_changed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
