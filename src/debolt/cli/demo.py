"""debolt demo."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from debolt.channels import Gaussian
from debolt.io.files.atomic import check_output, replacing
from debolt.priors.boltzmann.estimator import BoltzmannMachine
from debolt.tasks import plots

_NOISE = Gaussian(4.0)  # A quarter of the range: plain to see, and the digits can still be read.
_STEPS = 800  # The default would take three times as long, for 3% less error.
_SHOWN = 20  # digits, which fit across a screen


def run(folder: Path, seed: int) -> None:
    """Denoise scikit-learn's digits, and draw them before and after."""
    folder.mkdir(parents=True, exist_ok=True)
    out = folder / "digits.png"
    check_output(out)
    clean = load_digits().images
    noisy = _NOISE.corrupt(clean, seed % 2**64)
    print(
        f"Added noise of standard deviation {_NOISE.sigma:g} to {len(clean):,} digits, whose pixels run from 0 to 16."
    )
    print("Learning from the noisy digits alone. The first run also compiles the sampler.", flush=True)
    denoised = BoltzmannMachine(noise=_NOISE, n_steps=_STEPS, random_state=seed).fit(noisy).denoise(noisy)
    before, after = (np.sqrt(np.mean((rows - clean) ** 2)) for rows in (noisy, denoised))
    print(f"Error before: {before:.2f}\nError after:  {after:.2f}  (root mean square, a pixel)")
    titles = "Clean, which debolt never sees", f"Noisy: error {before:.2f}", f"Denoised: error {after:.2f}"
    panels = [(title, rows[:_SHOWN]) for title, rows in zip(titles, (clean, noisy, denoised), strict=True)]
    with replacing(out) as draft:
        plots.draw_panels(draft, panels, columns=1, across=_SHOWN, limits=(0, 16))
    print(f"Wrote {out}.")
