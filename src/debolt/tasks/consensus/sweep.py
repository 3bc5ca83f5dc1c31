"""The compiled pass over the ratings. Each item is judged by what the other items show of its raters.

A rater who meets an item of class c either knows its label, confuses it as the crowd does, or guesses by habit:

    expected(l | c) = knows · [l is c's label] + confuses · crowd(l | c) + guesses · habit(l)

The three shares are the rater's *style*. That distribution is the prior mean of the rater's own confusion matrix:

    P(l | c) = (count(l, c) + strength · expected(l | c)) / (count(c) + strength)

A great strength leaves each rater a style alone, and a slight one gives Dawid and Skene's (1979) free matrices.
Every count leaves out the item in hand, as in collapsed variational Bayes (CVB0).
"""

from typing import NamedTuple

import numpy as np

from debolt.runtime.arrays import Array
from debolt.runtime.compilation import kernel
from debolt.tasks.consensus.ratings import Ratings

KNOWS = 0
CONFUSES = 1
GUESSES = 2
N_STYLES = 3

_JEFFREYS = 0.5  # The pseudo-count of each cell of the crowd's confusion matrix.
_LONGEST_PRODUCT = 16  # So many likelihoods are multiplied, which can't underflow. Any more are added as logarithms.


class Parameters(NamedTuple):
    """What the ratings show of the raters, given each item's class probabilities.

    Attributes
    ----------
    class_labels : array of shape (classes,)
        The label that each class stands for.
    skipped_labels : array of shape (classes,)
        The label that the crowd's confusions of each class leave out, or −1 for none.
    class_sizes, class_factors : array of shape (classes,)
        How many items each class has, and a factor on that. Their product is the class's prior.
    crowd_counts : array of shape (labels, classes)
    crowd_totals : array of shape (classes,)
        Its sum over the labels that aren't skipped.
    pair_counts : array of shape (pairs, classes)
    rater_counts : array of shape (raters, classes)
    style_counts : array of shape (raters, 3)
        These include a prior, which is the crowd's style.
    strength : float
        How many ratings a rater's style is worth to each row of their matrix.
    """

    class_labels: Array
    skipped_labels: Array
    class_sizes: Array
    class_factors: Array
    crowd_counts: Array
    crowd_totals: Array
    pair_counts: Array
    rater_counts: Array
    style_counts: Array
    strength: float


class Sweep(NamedTuple):
    """The results of one pass over the ratings.

    Attributes
    ----------
    log_posterior, posterior : array of shape (items, classes)
        The logarithm lacks its normalising constant.
    styles : array of shape (ratings, 3)
        The probability that each rating was known, confused or guessed.
    held_out : array of shape (ratings,)
        The probability of each rating, given all the others.
    """

    log_posterior: Array
    posterior: Array
    styles: Array
    held_out: Array


def sweep(ratings: Ratings, parameters: Parameters, posterior: Array, styles: Array, correlation: float = 0.0) -> Sweep:
    """Update each item's posterior, and predict each rating from the others.

    `posterior` and `styles` are those that the parameters were counted from. `correlation` is that between the errors
    in an item's ratings, which tempers the predictions.
    """
    result = Sweep(
        log_posterior=np.empty_like(posterior),
        posterior=np.empty_like(posterior),
        styles=np.empty_like(styles),
        held_out=np.empty(len(styles)),
    )
    most_ratings = np.diff(ratings.starts).max()
    _sweep(ratings, parameters, posterior, styles, float(correlation), most_ratings, result)
    return result


@kernel
def add_to_groups(groups: Array, rows: Array, weights: Array, values: Array, sums: Array) -> None:
    """For each index i, add `weights[i] * values[rows[i]]` to `sums[groups[i]]`."""
    for index in range(len(groups)):
        group = groups[index]
        row = rows[index]
        for column in range(values.shape[1]):
            sums[group, column] += weights[index] * values[row, column]


# This is one function, since Numba counts references to each array that it hands to another, which is slow.
@kernel
def _sweep(  # noqa: C901
    ratings: Ratings,
    parameters: Parameters,
    posterior: Array,
    styles: Array,
    correlation: float,
    most_ratings: int,
    result: Sweep,
) -> None:
    n_classes = posterior.shape[1]
    strength = parameters.strength
    votes = np.zeros(ratings.n_labels)
    product = np.empty(n_classes)
    cavity = np.empty(n_classes)
    crowd_scale = np.empty(n_classes)
    # These hold the item's ratings between the loop that combines them and the one that holds each out.
    style = np.empty((most_ratings, N_STYLES))
    confusion = np.empty((most_ratings, n_classes))
    likelihood = np.empty((most_ratings, n_classes))

    for item in range(len(posterior)):
        start = ratings.starts[item]
        stop = ratings.starts[item + 1]
        item_weight = 0.0
        for rating in range(start, stop):
            votes[ratings.labels[rating]] += ratings.weights[rating]
            item_weight += ratings.weights[rating]

        for c in range(n_classes):
            total = parameters.crowd_totals[c] - posterior[item, c] * item_weight + _JEFFREYS * ratings.n_labels
            skipped = parameters.skipped_labels[c]
            if skipped >= 0:
                total += posterior[item, c] * votes[skipped] - _JEFFREYS
            crowd_scale[c] = 1 / total
            product[c] = (parameters.class_sizes[c] - posterior[item, c]) * parameters.class_factors[c]
            result.log_posterior[item, c] = 0.0

        # The likelihood of each rating under each class, and their product.
        for rating in range(start, stop):
            row = rating - start
            rater = ratings.raters[rating]
            label = ratings.labels[rating]
            pair = ratings.pairs[rating]
            weight = ratings.weights[rating]

            total = 0.0
            for way in range(N_STYLES):
                style[row, way] = parameters.style_counts[rater, way] - weight * styles[rating, way]
                total += style[row, way]
            scale = 1 / total
            for way in range(N_STYLES):
                style[row, way] *= scale

            for c in range(n_classes):
                share = posterior[item, c]
                crowd_count = parameters.crowd_counts[label, c] - share * votes[label] + _JEFFREYS
                confusion[row, c] = crowd_count * crowd_scale[c] * (parameters.skipped_labels[c] != label)
                expected = (
                    style[row, KNOWS] * (parameters.class_labels[c] == label)
                    + style[row, CONFUSES] * confusion[row, c]
                    + style[row, GUESSES] * ratings.habits[rating]
                )
                label_count = max(parameters.pair_counts[pair, c] - share * weight, 0.0)
                class_count = parameters.rater_counts[rater, c] - share * ratings.repeat_weights[rating]
                likelihood[row, c] = (label_count + strength * expected) / (class_count + strength)

            if weight == 1 and row < _LONGEST_PRODUCT:
                for c in range(n_classes):
                    product[c] *= likelihood[row, c]
            else:
                for c in range(n_classes):
                    result.log_posterior[item, c] += weight * np.log(likelihood[row, c])

        largest = -np.inf
        for c in range(n_classes):
            result.log_posterior[item, c] += np.log(product[c])
            largest = max(largest, result.log_posterior[item, c])
        total = 0.0
        for c in range(n_classes):
            result.log_posterior[item, c] -= largest
            result.posterior[item, c] = np.exp(result.log_posterior[item, c])
            total += result.posterior[item, c]
        for c in range(n_classes):
            result.posterior[item, c] /= total

        # Each rating is predicted from its cavity: the posterior without it.
        exponent = 1 / (1 + correlation * max(item_weight - 2, 0.0))
        for rating in range(start, stop):
            row = rating - start
            label = ratings.labels[rating]
            held_weight = min(ratings.weights[rating], 1.0)
            votes[label] = 0.0

            if held_weight == 1 and exponent == 1:
                for c in range(n_classes):
                    cavity[c] = result.posterior[item, c] / likelihood[row, c]
            else:
                for c in range(n_classes):
                    log_cavity = result.log_posterior[item, c] - held_weight * np.log(likelihood[row, c])
                    cavity[c] = np.exp(exponent * log_cavity)

            total = 0.0
            predicted = 0.0
            if_known = 0.0
            if_confused = 0.0
            for c in range(n_classes):
                total += cavity[c]
                predicted += cavity[c] * likelihood[row, c]
                if_known += cavity[c] * (parameters.class_labels[c] == label)
                if_confused += cavity[c] * confusion[row, c]
            if_guessed = total * ratings.habits[rating]
            result.held_out[rating] = predicted / total

            known = style[row, KNOWS] * if_known
            confused = style[row, CONFUSES] * if_confused
            guessed = style[row, GUESSES] * if_guessed
            scale = 1 / (known + confused + guessed)
            result.styles[rating, KNOWS] = known * scale
            result.styles[rating, CONFUSES] = confused * scale
            result.styles[rating, GUESSES] = guessed * scale
