"""Independent answers for tiny machines, by brute force in the talk's own parameters. Nothing here uses debolt."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

KINDS = {"rbm": ((4, 3), False), "bdbm": ((4, 3, 2, 2), False), "gbrbm": ((2, 3), True), "gbdbm": ((2, 3, 2), True)}


def bits(count):
    return np.array(list(itertools.product((0.0, 1.0), repeat=count))).reshape(2**count, count)


def codes(rows):
    """Each row's place in `bits`."""
    return (np.asarray(rows) @ 2 ** np.arange(np.shape(rows)[-1])[::-1]).astype(int)


def frequencies(rows):
    return np.bincount(codes(rows), minlength=2 ** rows.shape[1]) / len(rows)


@dataclass
class Reference:
    weights: list
    biases: list
    sigma: np.ndarray | None = None
    covariance: np.ndarray | None = None

    @classmethod
    def random(cls, kind, seed=0, scale=1.0):
        sizes, gaussian = KINDS[kind] if isinstance(kind, str) else kind
        generator = np.random.default_rng(seed)
        weights = [generator.normal(0, scale, pair) for pair in itertools.pairwise(sizes)]
        biases = [generator.normal(0, 0.7, size) for size in sizes]
        if not gaussian:
            return cls(weights, biases)
        sigma = generator.uniform(0.6, 1.1, sizes[0])
        biases[1] -= (biases[0] / sigma**2 + (weights[0] / sigma[:, None] ** 2).sum(axis=1) / 2) @ weights[0]
        return cls(weights, biases, sigma)

    @property
    def binary(self):
        return self.sigma is None and self.covariance is None

    @property
    def spread(self):
        return np.diag(self.sigma**2) if self.covariance is None else self.covariance

    def hidden(self):
        """The first hidden layer in every joint state of the hidden layers, and that state's −energy."""
        sizes = [len(bias) for bias in self.biases[1:]]
        layers = np.split(bits(sum(sizes)), np.cumsum(sizes[:-1]), axis=1)
        score = sum(layer @ bias for layer, bias in zip(layers, self.biases[1:], strict=True))
        for lower, matrix, upper in zip(layers, self.weights[1:], layers[1:], strict=False):
            score = score + (lower @ matrix * upper).sum(axis=1)
        return layers[0], score

    def log_weight(self, rows):
        """Unnormalised, in natural parameters."""
        first, score = self.hidden()
        if self.binary:
            return rows @ self.biases[0] + logsumexp(rows @ self.weights[0] @ first.T + score, axis=1)
        pulled = rows @ np.linalg.inv(self.spread)
        visible_terms = pulled @ self.biases[0] - (pulled * rows).sum(axis=1) / 2
        return visible_terms + logsumexp(pulled @ self.weights[0] @ first.T + score, axis=1)

    def support(self):
        """Every string, or a fine grid for two real columns: the points, their probabilities, and log Z."""
        if self.binary:
            points = bits(len(self.biases[0]))
            cell = 1.0
        else:
            axis = np.linspace(-12, 12, 401)
            points = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
            cell = (axis[1] - axis[0]) ** 2
        weights = self.log_weight(points)
        return points, softmax(weights), logsumexp(weights) + np.log(cell)

    def mixture(self):
        """A Gaussian machine's shares and means, one for each hidden state."""
        first, score = self.hidden()
        means = self.biases[0] + first @ self.weights[0].T
        return softmax(score + (means @ np.linalg.inv(self.spread) * means).sum(axis=1) / 2), means


def gaussian_posterior(shares, means, covariances, row, noise):
    """Log-likelihood, mean and variance given one row with blanks, by the textbook's conditioning formulas."""
    seen = ~np.isnan(row)
    logs = []
    firsts = []
    seconds = []
    for share, mean, covariance in zip(shares, means, covariances, strict=True):
        total = (covariance + noise)[np.ix_(seen, seen)]
        gain = covariance[:, seen] @ np.linalg.inv(total)
        logs.append(np.log(share) + (multivariate_normal(mean[seen], total).logpdf(row[seen]) if seen.any() else 0))
        firsts.append(mean + gain @ (row - mean)[seen])
        seconds.append(np.diag(covariance - gain @ covariance[seen]) + firsts[-1] ** 2)
    mean = softmax(logs) @ firsts
    return logsumexp(logs), mean, softmax(logs) @ seconds - mean**2


def flip_likelihood(row, strings, up, down):
    """P(row | each string), skipping blanks."""
    reads_one = np.where(strings == 1, 1 - np.asarray(down), up)
    return np.where(np.isnan(row), 1, np.where(row == 1, reads_one, 1 - reads_one)).prod(axis=1)


def least_free_energy(source, weights, iterations=5000):
    """F of plain Blahut-Arimoto, given exp(−βφ) as [source letter, output letter]."""
    output = np.full(weights.shape[1], 1 / weights.shape[1])
    for _ in range(iterations):
        output = output * ((source / (weights @ output)) @ weights)
    return -source @ np.log(weights @ output)


def entropy(p):
    return -p * np.log2(p) - (1 - p) * np.log2(1 - p)
