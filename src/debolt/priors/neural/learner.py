"""A network in training, as the loop sees it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from debolt.core.observations import Observations
from debolt.core.tilt import Tilt
from debolt.priors.learning.verdicts import Score
from debolt.priors.neural.building import weights_of
from debolt.priors.neural.devices import running
from debolt.priors.neural.muon import Muon
from debolt.priors.neural.prior import NetworkPrior
from debolt.priors.neural.process import Process
from debolt.priors.neural.recipe import Recipe
from debolt.runtime.arrays import Array, blocks, flattened, to_numpy, under
from debolt.runtime.errors import DivergenceError
from debolt.runtime.randomness import Stream

_ROWS_A_DRAW = 4  # A step has one drawn row for each this many observed ones.
_USES_OF_A_DRAW = 3  # A draw takes several passes, so it is learnt from more than once.
_BOUND_EFFORT = 0.1  # A rough bound is enough to compare the stages of one fit.
_MAX_GRADIENT_NORM = 2.0  # One batch with an outlier then can't undo the training.
_DIVERGENCE_MARGIN = 5.0  # Losses are a cell's, and about 1.
_SCORED_CELLS = 64  # A score is a mean over random tilts, which are repeated until they cover this many cells a row.
_MAX_SCORE_REPEATS = 8


class NetworkLearner:
    """A learner that trains a network at tilts weaker than the data's, and then at stronger ones too.

    The stronger ones are Algorithm 1 of Li and Chen (2020): clean rows are drawn from the posterior, and learnt from.

    Parameters
    ----------
    prior : NetworkPrior
        All but the weights.
    process : Process
    recipe : Recipe
    """

    def __init__(self, prior: NetworkPrior, process: Process, recipe: Recipe) -> None:
        self._design = prior
        self._process = process
        self._recipe = recipe
        self._optimiser = Muon(process, process.network.body)
        self._drawn: dict[str, Tensor] = {}

    @property
    def prior(self) -> NetworkPrior:
        """The prior as it now stands."""
        return replace(self._design, weights=weights_of(self._process))

    def start(self, data: Observations, stream: Stream) -> None:
        """Set what has a closed form, from rows in a random order."""
        with running(stream, self._process.device), torch.no_grad():
            self._process.start(self._evidence(tilt) for tilt in self._batches(data))

    def update(self, tilt: Tilt, rows: Array, stream: Stream, rate: float, decay: float) -> None:
        """Take one step on these rows, and on some that were drawn."""
        process = self._process
        step = int(self._optimiser.n_steps)
        with running(stream, process.device) as generator:
            evidence = self._evidence(tilt)
            draws = None
            if step >= self._recipe.first_drawn_step:
                evidence, draws = self._with_draws(evidence, step, generator)
            process.train()
            losses = process.losses(evidence, draws, generator, mirrored=step % 2 == 1)
            losses.mean().backward()
            norm = torch.nn.utils.clip_grad_norm_(process.parameters(), _MAX_GRADIENT_NORM)
            if not norm.isfinite():
                process.zero_grad()
                raise DivergenceError("the network's gradient isn't finite")
            self._optimiser.step(rate, decay)

    def score(self, data: Observations, stream: Stream, rough: bool) -> Score:
        """Give minus each row's loss, at the same weakened tilts every time.

        A network that learns from draws alone has no such loss, and is scored by its likelihood bound for each cell.
        """
        process = self._process.eval()
        kinds = self._design.kinds
        n_repeats = int(np.clip(_SCORED_CELLS // len(kinds), 1, _MAX_SCORE_REPEATS))
        by_batch = []
        with running(stream, process.device) as generator, torch.no_grad():
            for tilt in self._batches(data):
                if not self._recipe.learns_from_observed:
                    by_batch.append(process.log_bounds(tilt, kinds, generator, _BOUND_EFFORT) / len(kinds))
                    continue
                evidence = self._evidence(tilt)
                losses = [process.losses(evidence, None, generator, mirrored=False) for _ in range(n_repeats)]
                by_batch.append(-to_numpy(torch.stack(losses).mean(dim=0)))
        scores = np.concatenate(by_batch, dtype=np.float64)
        if not np.isfinite(scores).all():
            raise DivergenceError("the network's loss isn't finite")
        return Score(scores, 0.0, _DIVERGENCE_MARGIN)

    def snapshot(self) -> dict[str, Array]:
        """Copy the weights, the optimiser's state and the latest draws."""
        groups = {
            "process": self._process.state_dict(),
            "optimiser": self._optimiser.state_dict(),
            "drawn": self._drawn,
        }
        return {name: np.array(to_numpy(tensor), order="C") for name, tensor in flattened(groups).items()}

    def restore(self, state: dict[str, Array]) -> None:
        """Go back to a snapshot."""

        def tensors(group: str) -> dict[str, Tensor]:
            arrays = under(group, state)
            return {name: torch.tensor(array, device=self._process.device) for name, array in arrays.items()}

        self._process.load_state_dict(tensors("process"))
        self._optimiser.load_state_dict(tensors("optimiser"))
        self._drawn = tensors("drawn")

    def _with_draws(self, evidence: Tensor, step: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Give a step's evidence, and draws for its last rows. Draws are slow, so each batch of them serves a while."""
        process = self._process
        only_draws = not self._recipe.learns_from_observed
        steps_a_batch = _USES_OF_A_DRAW if only_draws else _USES_OF_A_DRAW * _ROWS_A_DRAW
        if not self._drawn or step % steps_a_batch == 0:
            with torch.no_grad():
                self._drawn = {"evidence": evidence, "draws": process.eval().quick_draws(evidence, generator)}
        if only_draws:
            return self._drawn["evidence"], self._drawn["draws"]
        picks = torch.randperm(len(self._drawn["draws"]), generator=generator, device=process.device)
        picks = picks[: max(len(evidence) // _ROWS_A_DRAW, 1)]
        return torch.cat([evidence, self._drawn["evidence"][picks]]), self._drawn["draws"][picks]

    def _batches(self, data: Observations) -> Iterator[Tilt]:
        return map(data.tilt, blocks(len(data), self._recipe.batch_size))

    def _evidence(self, tilt: Tilt) -> Tensor:
        return self._process.evidence(tilt, self._design.kinds)
