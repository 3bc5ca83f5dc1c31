"""A Potts machine on an aligned protein family, beside rbms's and adabmDCA's. Needs torch and both of those."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from rbms.potts_bernoulli.classes import PBRBM

from common import main, show, splits, timed
from debolt import BoltzmannMachine, Denoiser
from peers import rbms_step
from speed import in_turns

BATCH = 128
STATES = 21
SAMPLES = 5000
LETTERS = "-ACDEFGHIKLMNPQRSTVWY"
PEER_SECONDS = 300
PAIRWISE_STEPS = 500


@torch.no_grad()
def by_rbms(train, hidden, rate, sweeps, budget):
    """Its persistent chains. The second half is at a fifth of the rate."""
    rows = torch.from_numpy(train.astype(np.float32))
    dataset = SimpleNamespace(data=rows, weights=torch.ones(len(rows)))
    model = PBRBM.init_parameters(hidden, dataset, "cpu", torch.float32)
    chains = model.init_chains(BATCH)
    optimiser = torch.optim.SGD(model.parameters(), lr=rate, maximize=True)
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    with timed() as seconds:
        while seconds() < budget:
            optimiser.param_groups[0]["lr"] = rate if seconds() < budget / 2 else rate / 5
            chains = rbms_step(model, optimiser, chains, rows[torch.randint(len(rows), (BATCH,))], sweeps)
    return model.weight_matrix.numpy(), model.vbias.numpy(), model.hbias.numpy()


def as_ours(weights, visible, hidden):
    """So that one method scores and samples both."""
    states = [STATES] * len(visible)
    return BoltzmannMachine.from_parameters([weights.reshape(-1, len(hidden))], [visible, hidden], states=states)


def pair_correlations(rows):
    sites = np.repeat(np.arange(rows.shape[1]), STATES)
    return np.cov(np.eye(STATES)[np.asarray(rows, int)].reshape(len(rows), -1).T)[sites[:, None] < sites]


def agreement(samples, test):
    return np.corrcoef(pair_correlations(samples), pair_correlations(test))[0, 1]


def report(label, model, test, **figures):
    result = model.likelihood(test, effort=0.1)
    pairs = agreement(model.sample(SAMPLES), test)
    show(label, log_likelihood=result.mean, converged=result.converged, pair_correlations=pairs, **figures)


def pf00014(folder):
    train, test = splits(folder, "pf00014")
    with timed() as seconds:
        model = Denoiser(random_state=0).fit(train)
    report("debolt", model, test, prior=model.prior_name_, seconds=seconds())
    settings = [(100, rate, sweeps) for rate in (0.1, 0.3, 1.0) for sweeps in (1, 10)]
    scores = [as_ours(*by_rbms(train, *setting, 20)).likelihood(test[:300], effort=0.01).mean for setting in settings]
    show("rbms after 20 s", **dict(zip(map(str, settings), scores, strict=True)))
    best = settings[np.argmax(scores)]
    report(
        "rbms", as_ours(*by_rbms(train, *best, PEER_SECONDS)), test, hidden_rate_and_sweeps=best, seconds=PEER_SECONDS
    )


def as_sequences(rows):
    return ["".join(LETTERS[code] for code in row) for row in rows]


def adabmdca(folder):
    """Its pairwise Potts model, by parallel trajectory tempering, which also gives its log Z.

    Rows have equal weights, as the test rows do. It gets fewer chains and a higher rate than its defaults for a GPU.
    """
    from adabmDCA import PTTConfig, train_model

    train, test = splits(folder, "pf00014")
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "train.fasta"
        path.write_text("".join(f">{name}\n{letters}\n" for name, letters in enumerate(as_sequences(train))))
        options = {"no_reweighting": True, "n_chains": 1024, "learning_rate": 0.05, "target_pearson": 0.999}
        with timed() as seconds:
            result = train_model(path, ptt=PTTConfig(), max_gradient_steps=PAIRWISE_STEPS, **options)
    score = -result.model.compute_energies(as_sequences(test)).mean() - result.partition_estimate.log_z
    samples = np.array(
        [[LETTERS.index(letter) for letter in row] for row in result.model.sample(SAMPLES, n_sweeps=300)]
    )
    show("adabmDCA", log_likelihood=score, pair_correlations=agreement(samples, test), seconds=seconds())


def sweeps(folder):
    """Of one machine, which rbms has trained."""
    train = splits(folder, "pf00014")[0]
    rows = train[:256]
    parameters = by_rbms(train, 100, 0.3, 1, 15)
    ours = as_ours(*parameters)
    peer = PBRBM(*map(torch.tensor, parameters))
    runners = {
        "debolt": lambda: ours.gibbs(rows, 100),
        "rbms": lambda: peer.sample_state(peer.init_chains(256), 100)["visible"].numpy(),
    }
    in_turns("a chain and sweep", runners, 256 * 100, lambda later: later.shape)


if __name__ == "__main__":
    main([pf00014, adabmdca, sweeps], __doc__)
