"""Held-out log-likelihoods of `Denoiser` with default options, in nats a row, beside scikit-learn's mixture."""

import numpy as np
from sklearn.mixture import GaussianMixture

from common import main, show, timed
from debolt import Denoiser


def wine_folds(folder, colour):
    with np.load(folder / "wine.npz") as arrays:
        rows = np.random.default_rng(0).permutation(arrays[colour])
    rows, folds = (rows - rows.mean(axis=0)) / rows.std(axis=0), np.arange(len(rows)) % 10
    return [(rows[folds != fold], rows[folds == fold]) for fold in range(10)]


def wine(folder):
    for colour in ("red", "white"):
        with timed() as seconds:
            scores = [Denoiser(random_state=0).fit(train).score(test) for train, test in wine_folds(folder, colour)]
        show(colour, held_out=np.mean(scores), give_or_take=np.std(scores) / 3, seconds_a_fold=seconds() / 10)


def set12_patches(folder):
    """Patches that don't overlap, with uniform noise added to their whole numbers."""
    generator = np.random.default_rng(0)
    with np.load(folder / "set12.npz") as arrays:
        tiles = [image.reshape(len(image) // 8, 8, -1, 8).swapaxes(1, 2).reshape(-1, 64) for image in arrays.values()]
    rows = generator.permutation(np.vstack(tiles))
    return np.split(rows + generator.random(rows.shape), [len(rows) * 4 // 5])


def patches(folder):
    train, test = set12_patches(folder)
    with timed() as seconds:
        model = Denoiser(random_state=0).fit(train)
    show(
        "debolt",
        held_out=model.score(test),
        prior=model.prior_name_,
        **model.model_.prior_.describe(),
        seconds=seconds(),
    )
    for size in (5, 10, 20, 40):
        with timed() as seconds:
            peer = GaussianMixture(size, random_state=0).fit(train)
        show("scikit-learn", held_out=peer.score(test), components=size, seconds=seconds())


if __name__ == "__main__":
    main([wine, patches], __doc__)
