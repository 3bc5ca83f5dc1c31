"""The loop of expectation-maximisation (EM), and the rule that ends it.

Under a distortion in place of a noise, EM is the Blahut-Arimoto algorithm in its classical form.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

State = TypeVar("State")

_ROUNDING = 1e-15  # A score that falls by this share of itself hasn't really fallen.


def iterate(
    step: Callable[[State], tuple[float, State]], start: State, beyond: Callable[[State, State, float], State] | None
) -> Iterator[tuple[State, float, State]]:
    """Yield each state, its score and the state that one step makes of it, without end.

    Parameters
    ----------
    step : function
        It takes a state, and gives that state's score and a better state.
    start : state
    beyond : function or None
        `beyond(later, earlier, momentum)` extrapolates from two states. With it, steps have Nesterov's momentum,
        which restarts from zero whenever it lowers the score.
    """
    state = start
    last_improved = start
    last_score = -np.inf
    streak = 0  # Steps since the momentum restarted. The first two are plain.
    while True:
        score, improved = step(state)
        has_held = score >= last_score - _ROUNDING * abs(last_score)
        if streak > 1 and not has_held:
            state = last_improved
            streak = 0
            continue
        yield state, score, improved

        state = improved
        if beyond is not None:
            if streak > 0:
                state = beyond(improved, last_improved, streak / (streak + 3))
            streak += 1
        last_improved = improved
        last_score = score


@dataclass
class StoppingRule:
    """Ends EM once a step gains too little, or after too many steps. Each run needs a new one.

    Attributes
    ----------
    tolerance : float
        The smallest gain in score that is worth another step.
    max_steps : int
    min_steps : int
        A small gain counts only from this step on.
    score : float
        The latest score, from which the next gain is measured.
    n_steps : int
        How many steps it has been given.

    Examples
    --------
    >>> rule = StoppingRule(tolerance=0.1, max_steps=10)
    >>> [rule.stops_after(score) for score in (-3.0, -2.0, -1.95)]
    [False, False, True]
    """

    tolerance: float
    max_steps: int
    min_steps: int = 1
    score: float = -np.inf
    n_steps: int = 0

    def stops_after(self, score: float, max_remaining_gain: float = np.inf) -> bool:
        """Record a step's score, and tell whether to stop. A bound on what is left to gain may end the run sooner."""
        gain = score - self.score
        self.score = score
        self.n_steps += 1
        if self.n_steps >= self.max_steps:
            return True
        has_converged = gain < self.tolerance or max_remaining_gain < self.tolerance
        return bool(has_converged and self.n_steps >= self.min_steps)

    def forget_score(self) -> None:
        """Measure no gain at the next step, because the model has changed in a way that may lower its score."""
        self.score = -np.inf
