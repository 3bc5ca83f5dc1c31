"""What the benchmarks share: their arguments, data sets and printing."""

import argparse
import resource
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np


def main(cases, description):
    """Run the cases named on the command line, or all of them. Each takes the data folder."""
    by_name = {case.__name__: case for case in cases}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="the folder of data sets; see docs/figures.md")
    parser.add_argument("cases", nargs="*", help=f"any of: {', '.join(by_name)}")
    arguments = parser.parse_args()
    for name in arguments.cases or by_name:
        if name not in by_name:
            parser.error(f"no case is named {name}")
        print(f"== {name}", flush=True)
        by_name[name](arguments.folder)


def show(label, **figures):
    texts = (
        f"{name.replace('_', ' ')} {f'{value:.5g}' if isinstance(value, float | np.floating) else value}"
        for name, value in figures.items()
    )
    print(f"{label}: {', '.join(texts)}", flush=True)


@contextmanager
def timed():
    """Yields a function that gives the seconds that the block took."""
    start = time.perf_counter()
    end = None
    yield lambda: round((end or time.perf_counter()) - start, 2)
    end = time.perf_counter()


def peak_gigabytes():
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, 2)


def splits(folder, name):
    with np.load(folder / f"{name}.npz") as arrays:
        return arrays["train"], arrays["test"]


def flat(rows):
    return rows.reshape(len(rows), -1)


def thresholded_mnist(folder):
    return [(flat(pixels) > 127).astype(np.uint8) for pixels in splits(folder, "mnist")]


def stochastic_mnist(folder):
    generator = np.random.default_rng(0)
    return [
        (255 * generator.random(flat(p).shape, np.float32) < flat(p)).astype(np.uint8) for p in splits(folder, "mnist")
    ]


def markov_chains(count, switch, seed):
    generator = np.random.default_rng(seed)
    switches = generator.random((count, 64)) < np.append(0.5, np.full(63, switch))
    return (switches.cumsum(axis=1) % 2).astype(np.uint8)


def ghz(folder, qubits):
    """The shots, P(0→1) and P(1→0)."""
    with np.load(folder / "ghz.npz") as arrays:
        return arrays[f"ghz_{qubits}"], arrays[f"cal0_{qubits}"].mean(axis=0), 1 - arrays[f"cal1_{qubits}"].mean(axis=0)


def deconvolved_ends(shots, up, down, iterations=500):
    """P(all 0) and P(all 1) of the likeliest distribution, by plain EM over every string."""
    qubits = shots.shape[1]
    seen = np.bincount(shots @ 2 ** np.arange(qubits), minlength=2**qubits) / len(shots)
    matrices = [np.array([[1 - u, d], [u, 1 - d]]) for u, d in zip(up, down, strict=True)]

    def through(vector, factors):
        for factor in factors:
            vector = (factor @ vector.reshape(-1, 2).T).ravel()
        return vector

    shares = np.full(2**qubits, 2.0**-qubits)
    for _ in range(iterations):
        shares *= through(seen / np.maximum(through(shares, matrices), 1e-300), [matrix.T for matrix in matrices])
    return shares[[0, -1]]


def psnr(estimate, clean):
    return float(10 * np.log10(255**2 / np.mean((estimate - clean.astype(float)) ** 2)))


def entropy(p):
    return -p * np.log2(p) - (1 - p) * np.log2(1 - p)
