import numpy as np
import pytest

from debolt import Flip, Gaussian, Mixture, ProbabilityTable
from debolt.core import storage
from debolt.core.factors import CategoricalTilt
from debolt.core.tilt import Tilt
from debolt.priors.learning.em import StoppingRule
from debolt.priors.mixture.discrete import Categoricals


def steps_taken(rule, scores):
    return next(step for step, score in enumerate(scores, start=1) if rule.stops_after(score))


def test_em_stops_at_a_small_gain_between_its_fewest_and_most_steps():
    assert steps_taken(StoppingRule(0.1, max_steps=9), [0, 1, 1.05, 2]) == 3
    assert steps_taken(StoppingRule(0.1, max_steps=9, min_steps=4), [0, 0, 0, 1, 1]) == 5
    assert steps_taken(StoppingRule(0.1, max_steps=3), range(9)) == 3
    assert StoppingRule(0.1, max_steps=9).stops_after(0, max_remaining_gain=0.01)


def test_a_fall_in_score_is_not_convergence_once_the_score_is_forgotten():
    rule = StoppingRule(0.1, max_steps=9, score=0)
    rule.forget_score()
    assert not rule.stops_after(-1)


@pytest.mark.parametrize("n_cases", [1, 5, 200])
def test_categorical_e_step_is_bayes_rule_however_many_values_the_tilt_takes(n_cases):
    generator = np.random.default_rng(0)
    exists = np.arange(4) < np.array([[4], [3], [4]])
    probabilities = generator.random((6, 3, 4)) * exists
    probabilities /= probabilities.sum(axis=2, keepdims=True)
    table = generator.random((n_cases, 3, 4)) * exists
    picks = generator.integers(n_cases, size=(100, 3))
    picks[:, 0] %= 2  # One column has fewer cases than the others.
    weights = table[picks, np.arange(3)]
    responsibilities = generator.random((6, 100))

    factor = CategoricalTilt(weights)
    posteriors = Categoricals(probabilities).given(Tilt.of(factor, np.zeros(100)))
    joint = probabilities[:, None] * weights
    evidence = joint.sum(axis=3, keepdims=True)
    assert (factor.cases is None) == (n_cases == 200)
    np.testing.assert_allclose(posteriors.log_likelihoods, np.log(evidence).sum(axis=(2, 3)))
    (counts,) = posteriors.statistics(responsibilities)
    np.testing.assert_allclose(counts, np.einsum("kr,krcv->kcv", responsibilities, joint / evidence))


def mixed_rows():
    generator = np.random.default_rng(0)
    return np.column_stack([generator.normal(size=(80, 2)), generator.integers(0, 2, 80)])


@pytest.mark.parametrize("lost", ["continuous.centre", "continuous.covariances", "binary.means", "weights"])
def test_a_stored_mixture_that_lacks_an_array_is_refused(lost):
    prior = Mixture(2, {0: Gaussian(0.1)}, random_state=0).fit(mixed_rows()).prior_
    arrays = storage.to_arrays(prior)
    assert storage.from_arrays(type(prior), arrays, prior.kinds).families.keys() == prior.families.keys()
    del arrays[lost]
    with pytest.raises((KeyError, ValueError)):
        storage.from_arrays(type(prior), arrays, prior.kinds)


def test_a_stored_table_that_lacks_a_string_is_refused():
    prior = ProbabilityTable(Flip(0.1)).fit([[0, 0], [1, 1]] * 20).prior_
    arrays = prior.to_arrays()
    arrays["binary.strings"] = arrays["binary.strings"][1:]
    with pytest.raises(ValueError, match="strings don't match"):
        type(prior).from_arrays(arrays, prior.kinds)
