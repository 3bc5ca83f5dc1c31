"""The PyTorch back end on a CUDA device, beside the compiled one on all the same machine's cores. Needs rbms."""

import time

import numpy as np
import torch
from rbms.bernoulli_bernoulli.classes import BBRBM

from common import flat, main, show, splits, stochastic_mnist, thresholded_mnist
from debolt import BoltzmannMachine, Flip, Gaussian
from likelihoods import published_rbm

DEVICES = {"compiled": None, "cuda": "cuda"}
STEPS = 500


def on_each(label, work, devices=DEVICES):
    """`work(device, share)` does that share of the work, and gives a figure that all should agree on."""
    for name, device in devices.items():
        work(device, 0.02)  # Compiles, and loads libraries.
        start = time.perf_counter()
        figure = work(device, 1)
        show(f"{label}, {name}", seconds=round(time.perf_counter() - start, 3), check=figure)


def gibbs(folder):
    rows = stochastic_mnist(folder)[1]
    model = published_rbm(folder)
    peer = BBRBM(*(torch.tensor(array).float().cuda() for group in model.to_parameters().values() for array in group))
    for chains in (256, 10_000):

        def swept(device, share, start=rows[:chains]):
            return model.set_params(device=device).gibbs(start, int(1000 * share)).mean()

        def by_rbms(device, share, start=rows[:chains]):
            first = peer.init_chains(len(start), start_v=torch.tensor(start, device=device).float())
            return peer.sample_state(first, int(1000 * share))["visible"].cpu().numpy().mean()

        on_each(f"1,000 sweeps of {chains:,} chains", swept)
        on_each(f"1,000 sweeps of {chains:,} chains", by_rbms, {"rbms": "cuda"})


def published(folder):
    rows = stochastic_mnist(folder)[1]
    model = published_rbm(folder)
    noise = Flip(0.1)
    noisy = noise.corrupt(rows, 0)

    def denoised(device, share):
        part = slice(int(share * len(rows)))
        return np.mean(model.set_params(device=device).denoise(noisy[part], noise) != rows[part])

    def sampled(device, share):
        return model.set_params(device=device).sample(int(5000 * share)).mean()

    def annealed(device, share):
        return published_rbm(folder).set_params(device=device).likelihood(rows[:10], effort=0.1 * share).log_partition

    on_each("denoising 10,000 rows", denoised)
    on_each("5,000 samples", sampled)
    on_each("log Z at effort 0.1", annealed)


def fits(folder):
    digits = thresholded_mnist(folder)[0][:10_000]
    faces = flat(splits(folder, "lfw")[0]).astype(np.float32)
    cases = {
        "784-500": (digits, (500,), Flip(0.1)),
        "784-4000": (digits, (4000,), Flip(0.1)),
        "784-500-1000": (digits, (500, 1000), Flip(0.1)),
        "Gaussian 784-500": (faces, (500,), Gaussian(25)),
    }
    for label, (clean, hidden, noise) in cases.items():
        noisy = noise.corrupt(clean, 0)

        def fitted(device, share, clean=clean[:200], noisy=noisy, hidden=hidden, noise=noise):
            options = {"n_steps": int(STEPS * share), "visible": "gaussian" if clean.max() > 1 else "binary"}
            model = BoltzmannMachine(hidden, noise, device=device, random_state=0, **options)
            return np.mean(
                (model.fit(noisy if share == 1 else noisy[:300]).denoise(noisy[:200]) - clean.astype(float)) ** 2
            )

        on_each(f"{STEPS} steps of {label}", fitted)


if __name__ == "__main__":
    main([gibbs, published, fits], __doc__)
