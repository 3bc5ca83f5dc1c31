"""debolt beside other Boltzmann machine libraries, at 784×500 in float32. Needs torch, rbms and learnergy."""

import copy
import time

import numpy as np

from common import flat, main, show, splits, stochastic_mnist, timed
from debolt import BoltzmannMachine
from likelihoods import published_rbm
from peers import BATCH, HIDDEN, PEERS, learnergy_gaussian_sweeps

CHAINS = 256
SWEEPS = 100
ROUNDS = 5
TUNING_SECONDS = 10
PEER_SECONDS = 300


def in_turns(label, runners, units, check):
    """Times each runner in every round. `check` describes what one returns, to show that all did the same work."""
    seconds = {name: [] for name in runners}
    results = {name: run() for name, run in runners.items()}
    for _ in range(ROUNDS):
        for name, run in runners.items():
            time.sleep(0.2)  # Other libraries' threads spin for a while after their work.
            start = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - start)
    for name, times in seconds.items():
        show(f"{label}, {name}", microseconds=1e6 * np.median(times) / units, check=check(results[name]))
    ratios = np.min([times for name, times in seconds.items() if name != "debolt"], axis=0) / seconds["debolt"]
    show(f"{label}, over the fastest peer", ratio=np.median(ratios), least=ratios.min(), most=ratios.max())


def gibbs(folder):
    rows = stochastic_mnist(folder)[1][:CHAINS].astype(np.float32)
    trained = published_rbm(folder).to_parameters()
    small = np.random.default_rng(0).normal(0, 0.01, (784, HIDDEN)), np.zeros(784), np.zeros(HIDDEN)
    for label, arrays in (("trained", (*trained["weights"], *trained["biases"])), ("random", small)):
        models = {name: kind(rows) for name, kind in PEERS.items()}
        for peer in models.values():
            peer.parameters = [np.array(array, np.float32) for array in arrays]
        models["debolt"] = BoltzmannMachine.from_parameters(arrays[:1], arrays[1:])
        runners = {name: lambda model=model: model.gibbs(rows, SWEEPS) for name, model in models.items()}
        in_turns(f"{label}, a chain and sweep", runners, CHAINS * SWEEPS, lambda later: f"{later.mean():.3f} on")
    square = np.ones((2048, 2048), np.float32)
    with timed() as seconds:
        for _ in range(10):
            square @ square
    show("two dense products at this machine's peak", microseconds=1e6 * seconds() / 10 * 2 * 784 * HIDDEN / 2048**3)


def gaussian_gibbs(folder):
    """Only learnergy has Gaussian visible units."""
    faces = flat(splits(folder, "lfw")[0]).astype(np.float32) / 255
    ours = BoltzmannMachine((HIDDEN,), covariance="diagonal", n_steps=500, random_state=0).fit(faces)
    peer = learnergy_gaussian_sweeps(**ours.to_parameters())
    rows = faces[:CHAINS]
    runners = {"debolt": lambda: ours.gibbs(rows, SWEEPS), "learnergy": lambda: peer(rows, SWEEPS)}
    in_turns("a chain and sweep", runners, CHAINS * SWEEPS, lambda later: f"spread {later.std():.3f}")


def epoch(folder):
    """Batches of 128, one sweep and no tempering, which is all that scikit-learn offers."""
    rows = stochastic_mnist(folder)[0][:25_600]
    floats = rows.astype(np.float32)
    picks = np.random.default_rng(0).permutation(len(rows))
    ours = BoltzmannMachine((HIDDEN,), tempering=False, sweeps=1, batch_size=BATCH, random_state=0)
    peers = {name: kind(floats) for name, kind in PEERS.items()}
    runners = {name: lambda peer=peer: peer.train(picks) or peer for name, peer in peers.items()}
    runners["debolt"] = lambda: ours.partial_fit(rows)

    def check(model):
        return f"{np.mean(model.gibbs(floats[:500], 1) != rows[:500]):.3f} of bits changed by a sweep"

    in_turns("training, a row", runners, len(rows), check)


def trained_for(peer, seconds):
    generator = np.random.default_rng(0)
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        peer.train(generator.choice(len(peer.rows), 20 * BATCH, replace=False))
    weights, *biases = peer.parameters
    return BoltzmannMachine.from_parameters([weights], biases)


def likelihood_race(folder):
    """The best peer gets five minutes. debolt's default fit is watched until it is ahead, and so are shorter fits."""
    train, test = stochastic_mnist(folder)
    floats = train.astype(np.float32)
    tried = {}
    for name, kind in PEERS.items():
        for setting in ((name, rate, sweeps) for sweeps in kind.sweep_counts for rate in (0.03, 0.1, 0.3)):
            model = trained_for(kind(floats, *setting[1:]), TUNING_SECONDS)
            tried[setting] = model.likelihood(train[:5000], effort=0.01).mean
            show(f"{setting} for {TUNING_SECONDS} s", log_likelihood=tried[setting])
    name, rate, sweeps = max(tried, key=tried.get)
    # Short trials favour a high rate, so the long run is helped: its second half is at a fifth of it.
    peer = PEERS[name](floats, rate, sweeps)
    trained_for(peer, PEER_SECONDS / 2)
    peer.set_rate(rate / 5)
    target = trained_for(peer, PEER_SECONDS / 2).likelihood(test, effort=0.2)
    show(f"{name, rate, sweeps} for {PEER_SECONDS} s", log_likelihood=target.mean, error=target.standard_error)
    first_ahead("a default fit, part way", stages_of_a_default_fit(train), test, target.mean)
    first_ahead("a whole short fit", short_fits(train), test, target.mean)


def stages_of_a_default_fit(train):
    stages = []
    with timed() as seconds:
        BoltzmannMachine(
            (HIDDEN,),
            random_state=0,
            callback=lambda model, check: stages.append((check.step, copy.deepcopy(model), seconds())),
        ).fit(train)
    return stages[1:]


def short_fits(train):
    for steps in (1500, 2000, 3000, 6000, 12_000):
        with timed() as seconds:
            model = BoltzmannMachine((HIDDEN,), n_steps=steps, random_state=0).fit(train)
        yield steps, model, seconds()


def first_ahead(label, fits, test, target):
    for steps, model, seconds in fits:
        ours = model.likelihood(test, effort=0.05)
        figures = {"log_likelihood": ours.mean, "error": ours.standard_error}
        show(f"{label}, {steps} steps", **figures, seconds=seconds, ratio=PEER_SECONDS / seconds)
        if ours.mean > target:
            break


if __name__ == "__main__":
    main([gibbs, gaussian_gibbs, epoch, likelihood_race], __doc__)
