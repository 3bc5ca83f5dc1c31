"""Choosing a prior for rows by its evidence: the likelihood of noisy rows that it didn't learn from."""

from dataclasses import dataclass

from debolt.core.schema import Schema
from debolt.priors.boltzmann.estimator import BoltzmannMachine
from debolt.priors.estimator import ESTIMATORS
from debolt.priors.learning.folds import Folds, is_ahead, lead
from debolt.priors.mixture import growth, sizes
from debolt.runtime import progress
from debolt.runtime.errors import DivergenceError
from debolt.runtime.randomness import Stream
from debolt.selection.trials import SIGNIFICANT_LEAD, Candidate, Trials, proved_candidate

_DESCRIPTIONS = {
    "independent": "independent columns",
    "gaussian": "one Gaussian",
    "groups": "a Gaussian for each group of like patches",
}
_MIN_ROWS_FOR_EM = 10  # With fewer, its allowance for sampling error compounds, and flattens even an exact line.

# A Boltzmann machine's trial costs more than all the mixtures. These trade that time against missing a better prior.
_MANY_COMPONENTS = 12
_FEW_COLUMNS = 32
_MIN_MACHINE_ROWS = 500
_TRIAL_STEPS = 800
_LONGER_TRIAL_STEPS = 2400
_PROMISING_SHARE = 1 / 3  # of the best mixture's lead over one component, which is where a machine starts
_TRIAL_EFFORT = 0.002  # of the annealed importance sampling (AIS) that a reported likelihood gets


@dataclass(frozen=True)
class Choice:
    """The prior that was chosen, and the evidence for it.

    Attributes
    ----------
    prior : str
    runner_up : str or None
        None if no other prior was tried.
    lead, standard_error : float
        The prior's gain in log-likelihood over the runner-up, in nats a held-out row.
    """

    prior: str
    runner_up: str | None = None
    lead: float = 0.0
    standard_error: float = 0.0

    def describe(self) -> str:
        """Say which prior was chosen, and why."""
        if self.runner_up is None:
            return f"Prior: {description_of(self.prior)}."
        if self.lead > SIGNIFICANT_LEAD * self.standard_error:
            comparison = "ahead of"
        elif self.lead > 0:
            comparison = "slightly ahead of"
        else:
            comparison = "simpler than, and about level with,"
        return (
            f"Prior: {description_of(self.prior)}. It is {comparison} the runner-up, {description_of(self.runner_up)} "
            f"({self.lead:+.3g} ± {self.standard_error:.2g} nats a held-out row)."
        )


def description_of(prior_name: str) -> str:
    """Give a prior's name as it stands in a sentence."""
    if prior_name in _DESCRIPTIONS:
        return _DESCRIPTIONS[prior_name]
    estimator = ESTIMATORS.get(prior_name)
    if estimator is not None and estimator.description:
        return f"a {estimator.description}"
    return f"a {prior_name}"


def candidates(
    folds: Folds, is_stacked: bool, schema: Schema, machine: BoltzmannMachine, stream: Stream
) -> list[Candidate]:
    """Score priors on held-out rows, from the simplest.

    Each is tried only as far as it keeps gaining, since the later ones cost far more. `is_stacked` says that
    predicting single cells is the whole task, and that stacking will do most of it. The search is then a quick one.
    """
    trials = Trials.on_best_scales(folds, growth.QUICK if is_stacked else growth.THOROUGH, stream)
    tried = trials.of_one_component()
    larger = trials.larger()
    if larger:
        tried.append(trials.mixture_candidate("mixture", sizes.best(larger)))
    leader, _ = winner(tried)
    if leader is tried[0] or len(folds.rows) < _MIN_ROWS_FOR_EM:
        proved = proved_candidate(folds)
        if proved is not None:
            return [proved]

    # A machine is a mixture of very many components. It can only win where more components went on gaining.
    if leader.name != "mixture":
        return tried
    best = sizes.best(larger)
    wants_more = best.size >= _MANY_COMPONENTS or best is larger[-1]
    if wants_more and _suits_machine(folds, is_stacked):
        trial = _machine_trial(folds, schema, machine, _TRIAL_STEPS, stream)
        if trial and _is_promising(trial[0], leader, one_component=tried[-2]):
            trial = _machine_trial(folds, schema, machine, _LONGER_TRIAL_STEPS, stream)
        tried += trial
    return tried


def winner(tried: list[Candidate]) -> tuple[Candidate, Choice]:
    """Pick the simplest candidate, unless a later one is significantly ahead."""
    best = tried[0]
    for candidate in tried[1:]:
        if is_ahead(candidate.scores, best.scores, candidate.margin):
            best = candidate
    others = [candidate for candidate in tried if candidate is not best]
    if not others:
        return best, Choice(best.name)
    runner_up = min(others, key=lambda other: lead(best.scores, other.scores)[0])
    gain, standard_error = lead(best.scores, runner_up.scores)
    return best, Choice(best.name, runner_up.name, gain, standard_error)


def _suits_machine(folds: Folds, is_stacked: bool) -> bool:
    """Tell whether a Boltzmann machine is worth a trial on these rows.

    Where predicting single cells is the whole task, stacking is far quicker, and gains more unless the rows are wide
    and of one sort.
    """
    kinds = folds.data.kinds
    if len(folds.rows) < _MIN_MACHINE_ROWS:
        return False
    is_wide = len(kinds) > _FEW_COLUMNS
    if is_stacked:
        return is_wide and bool(kinds.is_discrete.all() or kinds.is_continuous.all())
    return is_wide or bool(kinds.is_discrete.all())


def _is_promising(machine: Candidate, leader: Candidate, one_component: Candidate) -> bool:
    """Tell whether a machine is behind, but has come far enough that more steps may put it ahead."""
    machine_gain, _ = lead(machine.scores, one_component.scores)
    leader_gain, _ = lead(leader.scores[: len(machine.scores)], one_component.scores)
    return _PROMISING_SHARE * leader_gain < machine_gain <= leader_gain


def _machine_trial(
    folds: Folds, schema: Schema, machine: BoltzmannMachine, n_steps: int, stream: Stream
) -> list[Candidate]:
    """Train a machine briefly on the first fold. It gives no candidate if it diverges."""
    trial = machine.for_trial(n_steps)
    try:
        with progress.hidden():
            prior = trial.learn_all(folds.training(0).loaded(), schema, stream["machine"], None)
    except DivergenceError:
        return []
    scores = folds.scores([prior], stream, effort=_TRIAL_EFFORT)
    # Its trial is short, so it has more left to gain, and any lead will do.
    return [Candidate(machine.name, machine, scores, margin=0)]
