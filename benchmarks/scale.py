"""debolt alone: rates by threads, growth with the data, more rows than memory, and start-up. Needs Linux."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from common import main, show, stochastic_mnist, thresholded_mnist, timed
from debolt import BoltzmannMachine, Flip
from likelihoods import published_rbm


def rates(folder):
    rows = stochastic_mnist(folder)[1][:2000]
    generator = np.random.default_rng(0)
    rbm = published_rbm(folder)
    (weights,), (visible, hidden) = rbm.to_parameters().values()
    upper = generator.normal(0, 0.02, (500, 1000))
    noisy = Flip(0.1).corrupt(rows, 0)
    deep = BoltzmannMachine.from_parameters([weights, upper], [visible, hidden, np.full(1000, -2.0)])
    gaussian = BoltzmannMachine.from_parameters([weights / 50], [0 * visible, hidden], sigma=0.3)
    work = {
        "RBM sweeps": (rbm, 50, lambda: rbm.gibbs(rows, 50)),
        "784-500-1000 sweeps": (deep, 50, lambda: deep.gibbs(rows, 50)),
        "Gaussian RBM sweeps": (gaussian, 50, lambda: gaussian.gibbs(rows, 50)),
        "rows denoised": (rbm, 1, lambda: rbm.denoise(noisy, Flip(0.1))),
        "noisy rows annealed": (rbm, 1, lambda: rbm.likelihood(noisy, Flip(0.1), effort=1e-4)),
    }
    for label, (model, each, run) in work.items():
        figures = {}
        for threads in (1, 2):
            model.set_params(n_jobs=threads)
            with timed() as seconds:
                run()
            figures[f"on_{threads}"] = round(each * len(rows) / seconds())
        show(f"{label} a second, by threads", **figures)


def command(words, scratch, **variables):
    """Runs it. Working memory is the process's own pages, without those of mapped files, which the system can drop."""
    peak = 0
    with timed() as seconds:
        process = subprocess.Popen(
            [sys.executable, "-m", "debolt", *words.split()],
            cwd=scratch,
            stdout=subprocess.PIPE,
            env=os.environ | variables,
        )
        while process.poll() is None:
            found = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = max(peak, int(found[1]) if found else 0)
            time.sleep(0.01)
    if process.returncode:
        sys.exit(f"debolt {words} failed")
    show(f"debolt {words}", seconds=seconds(), working_GB=round(peak / 2**20, 2))


def write_noisy_digits(path, clean, count):
    rows = np.lib.format.open_memmap(path, "w+", np.uint8, (count, clean.shape[1]))
    for start in range(0, count, len(clean)):
        rows[start : start + len(clean)] = Flip(0.1).corrupt(clean[: count - start], start)
    rows.flush()


def growth(folder):
    """Two epochs of training, and denoising, at ten times the rows and at ten times the weights."""
    clean = thresholded_mnist(folder)[0]
    with tempfile.TemporaryDirectory() as scratch:
        for rows, hidden in ((6000, 200), (60_000, 200), (6000, 2000)):
            write_noisy_digits(Path(scratch) / f"{rows}.npy", clean, rows)
            command(f"fit {rows}.npy -o model --noise flip:0.1 --hidden {hidden} --steps {rows // 64}", scratch)
            command(f"denoise {rows}.npy -o out.npy --model model", scratch)


def two_million(folder):
    clean = thresholded_mnist(folder)[0]
    with tempfile.TemporaryDirectory() as scratch:
        write_noisy_digits(Path(scratch) / "rows.npy", clean, 2_000_000)
        command("fit rows.npy -o model --noise flip:0.1 --hidden 128 --steps 8000", scratch)
        command("denoise rows.npy -o out.npy --model model", scratch)
        last = np.load(Path(scratch) / "out.npy", mmap_mode="r")[-20_000:]
        show("the last 20,000 rows", bit_error=(last != clean[:20_000]).mean())


def starting(folder):
    with tempfile.TemporaryDirectory() as scratch:
        np.save(Path(scratch) / "rows.npy", np.eye(12)[np.arange(300) % 12])
        for words in ("--help", *["denoise rows.npy -o out.npy --noise flip:0.1"] * 2):
            command(words, scratch, NUMBA_CACHE_DIR=f"{scratch}/kernels")  # The first run finds none compiled.


if __name__ == "__main__":
    main([rates, growth, two_million, starting], __doc__)
