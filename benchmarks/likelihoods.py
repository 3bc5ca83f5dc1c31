"""Test log-likelihoods, in nats a row, of machines trained with default options."""

import numpy as np

from common import main, show, stochastic_mnist, timed
from debolt import BoltzmannMachine


def scored(label, model, test):
    with timed() as seconds:
        result = model.likelihood(test)
    figures = {"log_likelihood": result.mean, "error": result.standard_error, "log_Z": result.log_partition}
    show(label, **figures, low=result.low, high=result.high, converged=result.converged, scoring_seconds=seconds())


def trained(label, train, test, **options):
    with timed() as seconds:
        model = BoltzmannMachine(random_state=0, **options).fit(train)
    show(label, hidden=model.hidden_sizes_, steps=model.recipe_.steps, fit_seconds=seconds())
    scored(label, model, test)


def published_rbm(folder, seed=0):
    with np.load(folder / "rbm_mnist_cd25.npz") as arrays:
        return BoltzmannMachine.from_parameters(
            [arrays["weights"]], [arrays["visible_bias"], arrays["hidden_bias"]], random_state=seed
        )


def published(folder):
    scored("Salakhutdinov and Murray's RBM", published_rbm(folder), stochastic_mnist(folder)[1])


def log_partition(folder):
    """How far short runs are from the published 451.28, beside the error that they claim."""
    rows = stochastic_mnist(folder)[1][:10]
    for effort in (0.01, 0.02, 0.05):
        with timed() as seconds:
            runs = [published_rbm(folder, seed).likelihood(rows, effort=effort) for seed in range(4)]
        true = np.sqrt(np.mean([(run.log_partition - 451.28) ** 2 for run in runs]))
        show(
            f"effort {effort}", true=true, claimed=np.mean([run.standard_error for run in runs]), seconds=seconds() / 4
        )


def tables(folder):
    """Trained on the training and the validation rows."""
    for name in ("nltcs", "plants", "dna", "mushrooms", "jester", "accidents", "pumsb_star", "nips"):
        with np.load(folder / f"{name}.npz") as arrays:
            trained(name, np.vstack([arrays["train"], arrays["valid"]]), arrays["test"])


def mnist_rbm(folder):
    trained("MNIST", *stochastic_mnist(folder), hidden=(500,))


def mnist_deep(folder):
    trained("MNIST", *stochastic_mnist(folder), hidden=(500, 1000))


if __name__ == "__main__":
    main([published, log_partition, tables, mnist_rbm, mnist_deep], __doc__)
