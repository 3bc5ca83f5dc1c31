"""What each of a machine's training devices is worth: the change in error and in likelihood when it is turned off."""

from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd

from common import flat, main, show, splits
from debolt import BoltzmannMachine, Flip, Gaussian
from debolt.priors.boltzmann.learning import gradient, training
from debolt.priors.boltzmann.units import gaussian
from debolt.priors.learning import validation

STEPS = 1500


def with_settings(**settings):
    usual = training.new_learner
    return patch.object(
        training,
        "new_learner",
        lambda data, design, *rest: usual(data, replace(design, settings=design.settings | settings), *rest),
    )


def small_random_weights(machine, generator):
    first = 0.01 * generator.standard_normal(machine.weights[0].shape, np.float32)
    return replace(machine, weights=(first, *machine.weights[1:]))


BOTH = {
    "tempering": with_settings(ladders=128, replicas=1, sweeps=12),
    "centroids": with_settings(centroid_interval=0),
    "damping": with_settings(cluster_rate=1e9),
    "validation": patch.object(validation, "judge", lambda stage, *_, **__: "best" if stage.state else "diverged"),
}
OF_BITS = {"sharpening": with_settings(sharpened=0.0)}
OF_REALS = {
    "jitter": patch.object(gaussian, "jittered", lambda tilt, *_: tilt),
    "symmetry breaking": patch.object(gradient, "with_broken_symmetry", small_random_weights),
    "decay by axis": patch.object(gaussian, "decay_factors", lambda _: 1.0),
    "warm-up": with_settings(warm_up=0),
}


def ablate(name, train, test, noise, devices):
    noisy_train = noise.corrupt(train, 1)
    noisy = noise.corrupt(test, 2)

    def measured(change, seed=0):
        with change:
            model = BoltzmannMachine(noise=noise, n_steps=STEPS, random_state=seed).fit(noisy_train)
        return np.mean((model.denoise(noisy) - test.astype(float)) ** 2), model.likelihood(noisy, effort=0.01).mean

    error, score = measured(nullcontext())
    for device, options in {
        "another seed": measured(nullcontext(), 1),
        **{d: measured(c) for d, c in devices.items()},
    }.items():
        show(
            f"{name}, {device}",
            error_percent=round(100 * (options[0] / error - 1), 1),
            nats=round(options[1] - score, 2),
        )


def halved(images):
    return flat(images.reshape(len(images), -1, 2, images.shape[2] // 2, 2).mean(axis=(2, 4)))


def bit_sets(folder):
    sets = {name: splits(folder, name) for name in ("nltcs", "plants", "mushrooms", "dna", "accidents")}
    sets["faces"] = [halved(images) > 128 for images in splits(folder, "lfw")]
    return sets


def bits(folder):
    for name, (train, test) in bit_sets(folder).items():
        ablate(name, train, test[:1000], Flip(0.1), BOTH | OF_BITS)


def reals(folder):
    with np.load(folder / "wine.npz") as wines, np.load(folder / "set12.npz") as images:
        sets = dict(wines) | {"abalone": pd.read_csv(folder / "tables/abalone.csv").select_dtypes("number").to_numpy()}
        sets["patches"] = np.vstack(
            [image[:252, :252].reshape(42, 6, 42, 6).swapaxes(1, 2).reshape(-1, 36) for image in images.values()]
        )[::3]
    with np.load(folder / "olivetti.npz") as faces:
        sets["olivetti"] = halved(halved(faces["images"]).reshape(-1, 32, 32))
    sets["faces"] = halved(splits(folder, "lfw")[0][:5000])
    for name, rows in sets.items():
        rows = np.random.default_rng(0).permutation(rows - rows.mean(axis=0))
        rows /= rows.std(axis=0) if rows.shape[1] < 20 else rows.std()
        ablate(name, *np.split(rows, [len(rows) * 4 // 5]), Gaussian(0.3), BOTH | OF_REALS)


if __name__ == "__main__":
    main([bits, reals], __doc__)
