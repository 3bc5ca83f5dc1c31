"""Simulated studies with known regression coefficients, whose values then go missing at random or get noise."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit


@dataclass
class Study:
    """Clean rows, what is seen of them, and the analysis.

    `terms` gives a table's outcome and its predictors. `truth` is their coefficients, without the intercept.
    """

    clean: pd.DataFrame
    seen: pd.DataFrame
    terms: Callable
    truth: list
    noise: object = None


def hidden(table, generator, **log_odds):
    """Hide each named column's values, with these log-odds for each row."""
    seen = table.copy()
    for name, odds in log_odds.items():
        seen[name] = table[name].mask(generator.random(len(table)) < expit(odds))
    return seen


def plain_terms(table):
    return table["y"], table.drop(columns="y")


def predictors(generator, rows):
    """A number and a binary column that are related, and a number that is related to both."""
    treated = 1.0 * (generator.random(rows) < 0.4)
    x = 0.5 * treated + generator.normal(size=rows)
    z = 0.4 * x + 0.3 * treated + generator.normal(size=rows)
    return pd.DataFrame({"x": x, "treated": treated, "z": z})


def linear(generator, rows, errors=None):
    table = predictors(generator, rows)
    if errors is None:
        errors = generator.normal(size=rows)
    return table.assign(y=table @ [0.5, 1, -0.5] + errors)


def outcome(generator, rows):
    clean = pd.DataFrame(1.0 * (generator.random((rows, 4)) < 0.5), columns=list("abcd"))
    clean["x"] = generator.normal(size=rows)
    clean["y"] = 0.5 * clean.sum(axis=1) + generator.normal(size=rows)
    seen = hidden(clean, generator, y=clean["x"] + clean["a"] - 1.2)
    return Study(clean, seen, plain_terms, [0.5] * 5)


def skewed_errors(generator, rows):
    clean = linear(generator, rows, generator.exponential(size=rows))
    return Study(clean, hidden(clean, generator, y=1.5 * clean["x"] - 1), plain_terms, [0.5, 1, -0.5])


def heavy_tails(generator, rows):
    clean = linear(generator, rows, generator.standard_t(3, rows) / 1.5)
    return Study(clean, hidden(clean, generator, y=1.5 * clean["x"] - 1), plain_terms, [0.5, 1, -0.5])


def close_fit(generator, rows):
    clean = linear(generator, rows, generator.normal(0, 0.1, rows))
    seen = hidden(clean, generator, y=clean["z"] - 1, x=-1.5)
    return Study(clean, seen, plain_terms, [0.5, 1, -0.5])


def both_predictors(generator, rows):
    clean = linear(generator, rows)
    seen = hidden(clean, generator, x=clean["y"] - 1.3, treated=clean["z"] - 1.2)
    return Study(clean, seen, plain_terms, [0.5, 1, -0.5])


def every_column(generator, rows):
    clean = linear(generator, rows)
    seen = hidden(clean, generator, x=-1.1, treated=-1.1, z=-1.1, y=-1.1)
    return Study(clean, seen, plain_terms, [0.5, 1, -0.5])


def category(generator, rows):
    x = generator.normal(size=rows)
    codes = np.argmax(generator.gumbel(size=(rows, 4)) + np.outer(x, [0, 0.5, -0.5, 0]), axis=1)
    y = 0.5 * x + np.array([0, 1, -1, 0.7])[codes] + generator.normal(size=rows)
    clean = pd.DataFrame({"x": x, "group": np.array(list("abcd"))[codes], "y": y})

    def terms(table):
        return table["y"], np.column_stack([table["x"], *(table["group"] == label for label in "bcd")])

    return Study(clean, hidden(clean, generator, group=0.7 * y - 1), terms, [0.5, 1, -1, 0.7])


def square(generator, rows):
    clean = predictors(generator, rows)
    clean["y"] = 0.5 * clean["x"] + 0.5 * clean["x"] ** 2 + clean["treated"] + generator.normal(size=rows)

    def terms(table):
        return table["y"], np.column_stack([table["x"], table["x"] ** 2, table["treated"]])

    return Study(clean, hidden(clean, generator, x=0.4 * clean["y"] - 1.4), terms, [0.5, 0.5, 1])


def square_as_column(generator, rows):
    study = square(generator, rows)
    for table in (study.clean, study.seen):
        table["square"] = table["x"] ** 2

    def terms(table):
        return table["y"], table[["x", "square", "treated"]]

    return Study(study.clean, study.seen, terms, study.truth)


def interaction(generator, rows):
    clean = predictors(generator, rows)

    def terms(table):
        return table["y"], table[["x", "treated", "z"]].assign(
            a=table["x"] * table["treated"], b=table["x"] * table["z"]
        )

    truth = [0.5, 1, -0.5, 0.7, 0.4]
    clean["y"] = terms(clean.assign(y=0))[1] @ truth + generator.normal(size=rows)
    return Study(clean, hidden(clean, generator, x=0.7 * clean["z"] - 1.2, y=-1.4), terms, truth)


def log_outcome(generator, rows):
    clean = linear(generator, rows)
    clean["y"] = 100 * np.exp(0.7 * clean["y"])

    def terms(table):
        return np.log(table["y"]), table.drop(columns="y")

    return Study(clean, hidden(clean, generator, y=clean["z"] - 1, x=-1.4), terms, [0.35, 0.7, -0.35])


def skewed_predictor(generator, rows):
    clean = predictors(generator, rows)
    clean["x"] = np.exp(0.7 * clean["x"])
    clean["y"] = clean @ [0.5, 1, -0.5] + generator.normal(size=rows)
    return Study(clean, hidden(clean, generator, x=0.5 * clean["y"] - 1.4), plain_terms, [0.5, 1, -0.5])


def logistic(generator, rows):
    clean = predictors(generator, rows)
    clean["y"] = 1.0 * (generator.random(rows) < expit(clean @ [1, 1, -0.7] - 0.5))
    seen = hidden(clean, generator, x=clean["z"] - 1.3, treated=-1.4, y=-clean["z"] - 1.3)
    return Study(clean, seen, plain_terms, [1, 1, -0.7])


def flipped(generator, rows):
    clean = linear(generator, rows)
    seen = clean.assign(treated=np.abs(clean["treated"] - (generator.random(rows) < 0.15)))
    return Study(clean, seen, plain_terms, [0.5, 1, -0.5], "treated=flip:0.15")


def gaussian_error(generator, rows):
    clean = linear(generator, rows)
    seen = clean.assign(x=clean["x"] + generator.normal(0, 0.7, rows))
    return Study(clean, seen, plain_terms, [0.5, 1, -0.5], "x=gaussian:0.7")


def error_bars(generator, rows):
    clean = linear(generator, rows)
    bars = generator.uniform(0.1, 1, rows)
    seen = clean.assign(x=clean["x"] + generator.normal(0, bars), x_err=bars)
    seen["treated"] = np.abs(clean["treated"] - (generator.random(rows) < 0.1))

    def terms(table):
        return table["y"], table[["x", "treated", "z"]]

    noise = ["x=gaussian:{}_err", "treated=flip:0.1"]
    return Study(clean, hidden(seen, generator, y=clean["z"] - 1.5), terms, [0.5, 1, -0.5], noise)


def laplace_error(generator, rows):
    clean = predictors(generator, rows)
    clean["y"] = 1.0 * (generator.random(rows) < expit(clean @ [1, 1, -0.7] - 0.5))
    seen = clean.assign(x=clean["x"] + generator.laplace(0, 0.4, rows))
    return Study(clean, seen, plain_terms, [1, 1, -0.7], "x=laplace:0.4")


DESIGNS = [
    outcome,
    skewed_errors,
    heavy_tails,
    close_fit,
    both_predictors,
    every_column,
    category,
    square,
    square_as_column,
    interaction,
    log_outcome,
    skewed_predictor,
    logistic,
    flipped,
    gaussian_error,
    error_bars,
    laplace_error,
]
