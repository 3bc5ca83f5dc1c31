"""Other libraries' RBMs behind one interface, each called as its own documentation has it."""

from types import SimpleNamespace

import numpy as np
import torch
from learnergy.models.bernoulli import RBM
from learnergy.models.gaussian import VarianceGaussianRBM
from rbms.bernoulli_bernoulli.classes import BBRBM
from sklearn.neural_network import BernoulliRBM

BATCH = 128
HIDDEN = 500


class ScikitLearn:
    """Persistent chains. It offers only one sweep a step."""

    sweep_counts = (1,)

    def __init__(self, rows, rate=0.05, sweeps=1):
        self.rows = rows
        self.model = BernoulliRBM(HIDDEN, learning_rate=rate, batch_size=BATCH, random_state=0)
        self.model.partial_fit(rows[:BATCH])

    def train(self, picks):
        for batch in picks.reshape(-1, BATCH):
            self.model.partial_fit(self.rows[batch])

    def set_rate(self, rate):
        self.model.learning_rate = rate

    def gibbs(self, rows, sweeps):
        for _ in range(sweeps):
            rows = self.model.gibbs(rows.astype(np.float32))
        return rows

    @property
    def parameters(self):
        return self.model.components_.T, self.model.intercept_visible_, self.model.intercept_hidden_

    @parameters.setter
    def parameters(self, arrays):
        weights, self.model.intercept_visible_, self.model.intercept_hidden_ = arrays
        self.model.components_ = weights.T.copy()


def rbms_step(model, optimiser, chains, batch, sweeps):
    """One pass of its `train` loop, without the writing to disk. It gives the chains."""
    optimiser.zero_grad(set_to_none=False)
    data = model.init_chains(len(batch), weights=torch.ones(len(batch)), start_v=batch)
    chains = model.sample_state(chains, sweeps)
    model.compute_gradient(data, chains, centered=True)
    model.pre_grad_update()
    optimiser.step()
    model.post_grad_update()
    return chains


class Rbms:
    """Persistent chains and a centred gradient."""

    sweep_counts = (1, 10)

    def __init__(self, rows, rate=0.05, sweeps=1):
        self.rows = torch.from_numpy(rows)
        self.sweeps = sweeps
        self.model = BBRBM.init_parameters(HIDDEN, SimpleNamespace(data=self.rows), "cpu", torch.float32)
        self.chains = self.model.init_chains(BATCH)
        self.optimiser = torch.optim.SGD(self.model.parameters(), lr=rate, maximize=True)
        for parameter in self.model.parameters():
            parameter.grad = torch.zeros_like(parameter)

    @torch.no_grad()
    def train(self, picks):
        for batch in torch.from_numpy(picks).reshape(-1, BATCH):
            self.chains = rbms_step(self.model, self.optimiser, self.chains, self.rows[batch], self.sweeps)

    def set_rate(self, rate):
        self.optimiser.param_groups[0]["lr"] = rate

    def gibbs(self, rows, sweeps):
        chains = self.model.init_chains(len(rows), start_v=torch.tensor(rows))
        return self.model.sample_state(chains, sweeps)["visible"].numpy()

    @property
    def parameters(self):
        return [tensor.numpy() for tensor in (self.model.weight_matrix, self.model.vbias, self.model.hbias)]

    @parameters.setter
    def parameters(self, arrays):
        self.model = BBRBM(*map(torch.tensor, arrays))


class Learnergy:
    """Contrastive divergence."""

    sweep_counts = (10,)

    def __init__(self, rows, rate=0.05, sweeps=1):
        self.rows = torch.from_numpy(rows)
        self.model = RBM(rows.shape[1], HIDDEN, steps=sweeps, learning_rate=rate)

    def train(self, picks):
        self.model.fit(torch.utils.data.TensorDataset(self.rows[picks], torch.zeros(len(picks))), BATCH, epochs=1)

    def set_rate(self, rate):
        self.model.optimizer.param_groups[0]["lr"] = rate

    @torch.no_grad()
    def gibbs(self, rows, sweeps):
        before = self.model.steps
        self.model.steps = sweeps
        later = self.model.gibbs_sampling(torch.tensor(rows))[-1].numpy()
        self.model.steps = before
        return later

    @property
    def parameters(self):
        return [tensor.detach().numpy() for tensor in (self.model.W, self.model.a, self.model.b)]

    @parameters.setter
    def parameters(self, arrays):
        self.model.W.data, self.model.a.data, self.model.b.data = map(torch.tensor, arrays)


def learnergy_gaussian_sweeps(weights, biases, sigma):
    """Its `GaussianRBM` adds no noise to the visible units, so it isn't a sampler."""
    model = VarianceGaussianRBM(*weights[0].shape)
    arrays = (weights[0], *biases, sigma)
    model.W.data, model.a.data, model.b.data, model.sigma.data = (torch.tensor(np.float32(array)) for array in arrays)

    @torch.no_grad()
    def gibbs(rows, sweeps):
        model.steps = sweeps
        return model.gibbs_sampling(torch.tensor(rows))[-1].numpy()

    return gibbs


PEERS = {"scikit-learn": ScikitLearn, "rbms": Rbms, "learnergy": Learnergy}
