"""Multiple imputation and regression: the bias of coefficients from 20 draws, and the coverage of their intervals."""

import time

import numpy as np
import pandas as pd
from designs import DESIGNS, Study, hidden
from scipy import stats
from scipy.special import expit

from common import main, show
from debolt import Denoiser, Flip, estimate

DRAWS = 20


def regression(outcome, predictors):
    """Give the slopes and their sandwich variances: by logistic regression for 0 and 1, and otherwise least squares."""
    outcome = np.asarray(outcome, float)
    design = np.column_stack([np.ones(len(outcome)), np.asarray(predictors, float)])
    coefficients = np.linalg.lstsq(design, outcome)[0]
    fitted = design @ coefficients
    inverse = np.linalg.inv(design.T @ design)
    if np.isin(outcome, [0, 1]).all():
        coefficients[:] = 0
        for _ in range(7):
            fitted = expit(design @ coefficients)
            inverse = np.linalg.inv((design.T * fitted * (1 - fitted)) @ design)
            coefficients += inverse @ design.T @ (outcome - fitted)
    influence = (design * (outcome - fitted)[:, None]) @ inverse
    return coefficients[1:], np.sum(influence**2, axis=0)[1:]


def pooled(study, denoiser):
    """Give the slopes from the default draws, and the half-widths of their 95% intervals, by Rubin's rules."""
    draws = denoiser.draws(study.seen, DRAWS)
    fits = np.array([regression(*study.terms(draw.drop(columns="draw"))) for _, draw in draws.groupby("draw")])
    between = (1 + 1 / DRAWS) * fits[:, 0].var(axis=0, ddof=1)
    total = fits[:, 1].mean(axis=0) + between
    degrees_of_freedom = (DRAWS - 1) * (total / between) ** 2
    return fits[:, 0].mean(axis=0), stats.t.ppf(0.975, degrees_of_freedom) * np.sqrt(total)


def repeat(label, make_study, runs):
    """Print each slope's bias in percent, with its Monte Carlo error, and give whether each interval covered.

    The bias is the mean difference from the fit to the same rows when clean, which takes out their sampling error.
    One prior, fitted to other rows, serves all the runs. It only starts the chain, which learns from each run's rows.
    """
    other = make_study(np.random.default_rng(0))
    denoiser = Denoiser(other.noise, random_state=0).fit(other.seen)
    errors = []
    covered = []
    for run in range(runs):
        study = make_study(np.random.default_rng([run, 1]))
        denoiser.fit_.model.set_params(random_state=run)
        slopes, margins = pooled(study, denoiser)
        clean_slopes, _ = regression(*study.terms(study.clean))
        errors.append(100 * (slopes - clean_slopes) / study.truth)
        covered.append(np.abs(slopes - study.truth) < margins)
    biases = zip(np.mean(errors, axis=0), stats.sem(errors), strict=True)
    show(label, bias=" ".join(f"{bias:+.1f}±{error:.1f}" for bias, error in biases), covered=np.mean(covered))
    return np.ravel(covered)


def simulations(folder, runs=30, rows=2000):
    covered = []
    for design in DESIGNS:
        covered.extend(repeat(design.__name__, lambda generator, design=design: design(generator, rows), runs))
    show("all", covered=np.mean(covered), intervals=len(covered))


def wage_terms(table):
    experience = table["experience"]
    return np.log(table["wage"]), np.column_stack(
        [table["education"], experience, experience**2 / 100, table["parttime"] == "yes"]
    )


def wages(folder, runs=100, rows=2000):
    """Samples of cps1988, whose own coefficients are the truth. Wages go missing, and then predictors."""
    population = pd.read_csv(folder / "tables/cps1988.csv.gz")[["wage", "education", "experience", "parttime"]]
    truth, _ = regression(*wage_terms(population))

    def missing_wages(generator):
        clean = population.sample(rows, replace=True, random_state=generator, ignore_index=True)
        log_odds = 0.25 * (clean["education"] - 13) + (clean["parttime"] == "yes") - 0.9
        return Study(clean, hidden(clean, generator, wage=log_odds), wage_terms, truth)

    def missing_predictors(generator):
        clean = population.sample(rows, replace=True, random_state=generator, ignore_index=True)
        log_odds = 0.7 * (np.log(clean["wage"]) - 6.2) - 1.2
        seen = hidden(clean, generator, experience=log_odds, parttime=-1.4, education=-1.4)
        return Study(clean, seen, wage_terms, truth)

    repeat("wages missing", missing_wages, runs)
    repeat("predictors missing", missing_predictors, runs)


def rubin(folder, runs=100, rows=300, draws=20):
    """y is skewed, and is blank more often where x is high."""
    covered = []
    for run in range(runs):
        generator = np.random.default_rng(run)
        x = generator.normal(size=rows)
        group = generator.random(rows) < 0.4
        y = 1 + 0.5 * x + group + generator.gamma(4, 0.5, rows) - 2
        frame = pd.DataFrame({"x": x, "group": np.where(group, "a", "b"), "y": y})
        frame.loc[generator.random(rows) < 0.2 + 0.3 * (x > 0), "y"] = np.nan
        frame.loc[generator.random(rows) < 0.1, "x"] = np.nan
        tables = Denoiser(random_state=run).fit(frame).draws(frame, draws).groupby("draw")
        each = np.array([mean_and_slope(table["x"], table["y"]) for _, table in tables])
        total = each[:, 1].mean(axis=0) + (1 + 1 / draws) * each[:, 0].var(axis=0, ddof=1)
        covered.append(np.abs(each[:, 0].mean(axis=0) - [1.4, 0.5]) < 2.0 * np.sqrt(total))
    show("95% intervals cover", **dict(zip(("mean", "slope"), np.mean(covered, axis=0), strict=True)), runs=runs)


def mean_and_slope(x, y):
    """Their values, and their variances."""
    (slope, _), covariance = np.polyfit(x, y, 1, cov=True)
    return (y.mean(), slope), (y.var() / len(y), covariance[0, 0])


def wilms(folder):
    """Relapse on histology, stage and age. The central laboratory's histology is kept only in the subcohort."""
    study = pd.read_csv(folder / "tables/wilms.csv.gz")
    table = study[["rel", "instit", "histol", "stage", "age"]]
    validated = table.assign(histol=table["histol"].where(study["in.subcohort"]))
    confusion = pd.crosstab(validated["histol"], validated["instit"], normalize="index")
    flips = {"instit": Flip(confusion.iloc[0, 1], confusion.iloc[1, 0])}
    fits = {
        "central, for all": (table, None, "histol"),
        "local": (table, None, "instit"),
        "subcohort alone": (validated.dropna(), None, "histol"),
        "central, in the subcohort": (validated, None, "histol"),
        "local, with its flip rates": (table.drop(columns="histol"), flips, "instit"),
    }
    for label, (data, noise, histology) in fits.items():
        _, term, *_ = estimate(data, noise, columns="rel", on=[histology, "stage", "age"])
        show(label, log_odds_ratio=term.value, standard_error=term.standard_error)


def speed(folder):
    """The CPU time of the draws alone, with 15% of the cells missing."""
    for name, rows, columns in (("cps1988", 2000, 5), ("loans", 10_000, 25)):
        table = pd.read_csv(folder / f"tables/{name}.csv.gz").iloc[:rows, :columns]
        table = table.mask(np.random.default_rng(0).random(table.shape) < 0.15)
        denoiser = Denoiser(random_state=0).fit(table)
        start = time.process_time()
        denoiser.draws(table, DRAWS)
        show(f"{name}, {rows} × {columns}", seconds=time.process_time() - start)


if __name__ == "__main__":
    main([simulations, wages, rubin, wilms, speed], __doc__)
