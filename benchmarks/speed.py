"""debolt beside other Boltzmann machine libraries, at 784×500 in float32. Needs torch, rbms and learnergy."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from common import main, show, stochastic_mnist, timed
from debolt import BoltzmannMachine, Flip
from likelihoods import published_rbm

CHAINS, SWEEPS, ROUNDS = 256, 100, 5


def peers(weights, visible, hidden):
    """For each library, a function from rows to the rows after SWEEPS sweeps."""
    import torch
    from learnergy.models.bernoulli import RBM
    from rbms.bernoulli_bernoulli.classes import BBRBM
    from sklearn.neural_network import BernoulliRBM

    weights, visible, hidden = (np.array(array, np.float32) for array in (weights, visible, hidden))
    scikit = BernoulliRBM(500, random_state=0)
    scikit.components_, scikit.intercept_visible_, scikit.intercept_hidden_ = weights.T.copy(), visible, hidden
    tensors = [torch.tensor(array) for array in (weights, visible, hidden)]
    rbms, learnergy = BBRBM(*tensors), RBM(784, 500, steps=SWEEPS)
    learnergy.W.data, learnergy.a.data, learnergy.b.data = tensors

    def by_scikit(rows):
        for _ in range(SWEEPS):
            rows = scikit.gibbs(rows.astype(np.float32))
        return rows

    def by_rbms(rows):
        return rbms.sample_state(rbms.init_chains(len(rows), start_v=torch.tensor(rows)), SWEEPS)["visible"].numpy()

    def by_learnergy(rows):
        with torch.no_grad():
            return learnergy.gibbs_sampling(torch.tensor(rows))[-1].numpy()

    return {"scikit-learn": by_scikit, "rbms": by_rbms, "learnergy": by_learnergy}


def in_turns(label, runners, units):
    """Times each runner in every round. What they return is printed, to show that they did the same work."""
    seconds, results = {name: [] for name in runners}, {name: run() for name, run in runners.items()}
    for _ in range(ROUNDS):
        for name, run in runners.items():
            time.sleep(0.2)  # Other libraries' threads spin for a while after their work.
            start = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - start)
    for name, own in seconds.items():
        show(f"{label}, {name}", microseconds=1e6 * np.median(own) / units, check=results[name])
    ratios = np.min([own for name, own in seconds.items() if name != "debolt"], axis=0) / seconds["debolt"]
    show(f"{label}, over the fastest peer", ratio=np.median(ratios), least=ratios.min(), most=ratios.max())


def gibbs(folder):
    rows, trained = stochastic_mnist(folder)[1][:CHAINS].astype(np.float32), published_rbm(folder).to_parameters()
    small = {
        "weights": [np.random.default_rng(0).normal(0, 0.01, (784, 500))],
        "biases": [np.zeros(784), np.zeros(500)],
    }
    for label, parameters in (("trained", trained), ("random", small)):
        ours = BoltzmannMachine.from_parameters(**parameters)
        samplers = {"debolt": lambda rows, ours=ours: ours.gibbs(rows, SWEEPS)} | peers(
            *parameters["weights"], *parameters["biases"]
        )
        runners = {name: lambda run=run: f"{run(rows).mean():.3f} on" for name, run in samplers.items()}
        in_turns(f"{label}, a chain and sweep", runners, CHAINS * SWEEPS)
    square = np.ones((2048, 2048), np.float32)
    with timed() as seconds:
        for _ in range(10):
            square @ square
    show("two dense products at this machine's peak", microseconds=1e6 * seconds() / 10 * 2 * 784 * 500 / 2048**3)


def epoch(folder):
    """Batches of 128, one sweep and no tempering, which is all that scikit-learn offers."""
    from sklearn.neural_network import BernoulliRBM

    rows = stochastic_mnist(folder)[0][:25_600]
    floats = rows.astype(np.float32)

    def ours():
        model = BoltzmannMachine((500,), tempering=False, sweeps=1, batch_size=128, random_state=0).partial_fit(rows)
        return f"{np.mean(model.gibbs(rows[:500]) != rows[:500]):.3f} changed by a sweep"

    def scikit():
        model = BernoulliRBM(500, learning_rate=0.05, batch_size=128, n_iter=1, random_state=0).fit(floats)
        return f"{np.mean(model.gibbs(floats[:500]) != rows[:500]):.3f} changed by a sweep"

    in_turns("training, a row", {"debolt": ours, "scikit-learn": scikit}, len(rows))


def rates(folder):
    rows, generator = stochastic_mnist(folder)[1][:1000], np.random.default_rng(0)
    rbm = published_rbm(folder)
    (weights,), (visible, hidden) = rbm.to_parameters().values()
    deep = BoltzmannMachine.from_parameters(
        [weights, generator.normal(0, 0.02, (500, 1000))], [visible, hidden, np.full(1000, -2.0)]
    )
    gaussian = BoltzmannMachine.from_parameters([weights / 50], [0 * visible, hidden], sigma=0.3)
    work = {
        "RBM sweeps": lambda model=rbm: model.gibbs(rows, 100) is None or 1e5,
        "deep sweeps": lambda model=deep: model.gibbs(rows, 100) is None or 1e5,
        "Gaussian sweeps": lambda model=gaussian: model.gibbs(rows, 100) is None or 1e5,
        "rows denoised": lambda model=rbm: len(model.denoise(rows, Flip(0.1))),
    }
    for label, run in work.items():
        figures = {}
        for threads in (1, 2):
            for model in (rbm, deep, gaussian):
                model.set_params(n_jobs=threads)
            with timed() as seconds:
                count = run()
            figures[f"on_{threads}"] = round(count / seconds())
        show(f"{label} a second, by threads", **figures)


def starting(folder):
    with tempfile.TemporaryDirectory() as scratch:
        np.save(Path(scratch) / "rows.npy", np.eye(12)[np.arange(300) % 12])
        for words in ("--help", *["denoise rows.npy -o out.npy --noise flip:0.1"] * 2):
            with timed() as seconds:
                subprocess.run(
                    [sys.executable, "-m", "debolt", *words.split()], cwd=scratch, check=True, capture_output=True
                )
            show(f"debolt {words}", seconds=seconds())


if __name__ == "__main__":
    main([gibbs, epoch, rates, starting], __doc__)
