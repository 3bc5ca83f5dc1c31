"""Filling blanks, mending categories and labels, and estimating shares in tables of mixed columns, beside peers."""

import warnings

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import scale

from common import main, show, splits, timed
from debolt import Denoiser, Flip, estimate

TABLES = ("penguins", "abalone", "credit_data", "marketing")


def table(folder, name):
    """The table as pandas reads it, and which columns are scored as categories. Marketing's numbers are all codes."""
    frame = pd.read_csv(folder / "tables" / f"{name}.csv")
    return frame, [label for label, column in frame.items() if name == "marketing" or column.dtype.kind not in "if"]


def by_debolt(frame, categories):
    return Denoiser(random_state=0).fit_transform(frame)


class Forest(BaseEstimator):
    """As in missForest: it classifies a column of codes, which are told from measurements by their ½."""

    def fit(self, X, y):
        self.codes_ = bool((y % 1 == 0.5).all())
        kind = RandomForestClassifier if self.codes_ else RandomForestRegressor
        forest = kind(50, min_samples_leaf=5, max_features=0.33, n_jobs=-1, random_state=0)
        self.forest_ = forest.fit(X, y.astype(int) if self.codes_ else y)
        return self

    def predict(self, X):
        return self.forest_.predict(X) + 0.5 * self.codes_


def by_forests(frame, categories):
    coded = {name: frame[name].astype("category").cat for name in categories}
    numbers = frame.assign(
        **{name: categorical.codes.where(categorical.codes >= 0) + 0.5 for name, categorical in coded.items()}
    )
    with warnings.catch_warnings(action="ignore"):
        filled = (
            IterativeImputer(Forest(), max_iter=4, random_state=0).set_output(transform="pandas").fit_transform(numbers)
        )
    return filled.assign(
        **{name: categorical.categories[filled[name].astype(int)] for name, categorical in coded.items()}
    )


def by_miceforest(frame, categories):
    """With no mean matching, which would draw values where the best guess is wanted."""
    import miceforest

    with warnings.catch_warnings(action="ignore"):
        frame = frame.astype({name: "category" if name in categories else float for name in frame})
        kernel = miceforest.ImputationKernel(frame, mean_match_candidates=0, random_state=0)
        kernel.mice(4)
        return kernel.complete_data()


def filled_blanks(folder, methods, tables=TABLES, seed=0):
    for name in tables:
        frame, categories = table(folder, name)
        hidden = (np.random.default_rng(seed).random(frame.shape) < 0.2) & frame.notna()
        for method in methods:
            with timed() as seconds:
                filled = method(frame.mask(hidden), categories)
            wrong = [(filled[column].astype(object) != frame[column])[hidden[column]].mean() for column in categories]
            errors = [
                np.sqrt(np.mean((filled[label] - column)[hidden[label]] ** 2)) / column.std()
                for label, column in frame.drop(columns=categories).items()
            ]
            reals = {"reals_error": np.mean(errors)} if errors else {}
            show(f"{name} {method.__name__}", categories_wrong=np.mean(wrong), **reals, seconds=seconds())


def blanks(folder):
    filled_blanks(folder, [by_debolt, by_forests, by_miceforest])


def flipped(column, rate, generator):
    states, labels = pd.factorize(column)
    shifts = generator.integers(1, len(labels), len(states)) * (generator.random(len(states)) < rate)
    return pd.Series(labels.take((states + shifts) % len(labels)), column.index).where(states >= 0)


def alone(column, rate):
    """Bayes' rule under the column's own shares, which inverting the flips gives."""
    seen = column.value_counts(normalize=True)
    other = rate / (len(seen) - 1)
    shares = (seen - other) / (1 - rate - other)
    return column.mask(column.map(shares) * (1 - rate) < shares.max() * other, shares.idxmax())


def flips(folder, names=("credit_data", "marketing", "pf00014")):
    for name in names:
        if name == "pf00014":
            frame = pd.DataFrame(splits(folder, name)[0]).map(lambda state: chr(65 + state)).add_prefix("site ")
            categories = list(frame)
        else:
            frame, categories = table(folder, name)
        generator = np.random.default_rng(0)
        noisy = frame.assign(**{column: flipped(frame[column], 0.25, generator) for column in categories})
        with timed() as seconds:
            model = Denoiser(dict.fromkeys(categories, Flip(0.25)), random_state=0)
            denoised = model.fit_denoise(noisy)
        seen = frame[categories].notna().to_numpy()
        clean = frame[categories]
        ours, each = (
            (table != clean).to_numpy()[seen].mean()
            for table in (denoised[categories], noisy[categories].apply(alone, rate=0.25))
        )
        figures = {"wrong": ours, "each_column_alone": each, "fewer": 1 - ours / each}
        show(name, **figures, estimated=model.remaining_error_.value, prior=model.prior_name_, seconds=seconds())


def labels(folder):
    """cleanlab's flagged rows take the class that cross-validated logistic regression predicts."""
    from cleanlab.filter import find_label_issues

    cancer = load_breast_cancer()
    sets = {"cancer, 10 columns": (cancer.data[:, :10], cancer.target)}
    for load in (load_breast_cancer, load_wine, load_iris, load_digits):
        sets[load.__name__.removeprefix("load_")] = load(return_X_y=True)
    for name, (rows, clean) in sets.items():
        wrong = []
        for seed in range(3):
            noisy = flipped(pd.Series(clean), 0.2, np.random.default_rng(seed)).to_numpy()
            frame = pd.DataFrame(scale(rows)).add_prefix("x").assign(label=noisy)
            with timed() as seconds:
                ours = Denoiser({"label": Flip(0.2)}, random_state=0).fit_denoise(frame)["label"]
            chances = cross_val_predict(LogisticRegression(max_iter=1000), scale(rows), noisy, method="predict_proba")
            peer = np.where(find_label_issues(noisy, chances, n_jobs=1), chances.argmax(axis=1), noisy)
            wrong.append([np.mean(labels != clean) for labels in (noisy, ours, peer)])
        show(
            name, **dict(zip(("before", "debolt", "cleanlab"), np.mean(wrong, axis=0), strict=True)), seconds=seconds()
        )


def shares(folder):
    """Marketing's occupations, under randomised response of privacy ε = 1."""
    from multi_freq_ldpy.pure_frequency_oracles.GRR import GRR_Aggregator_IBU, GRR_Aggregator_MI

    clean = table(folder, "marketing")[0]["Occupation"].dropna().astype(int) - 1
    truth = np.bincount(clean) / len(clean)
    rate = 8 / (np.e + 8)
    errors = []
    for seed in range(100):
        noisy = flipped(clean, rate, np.random.default_rng(seed)).to_numpy()
        ours = [share.value for share in estimate(pd.DataFrame({"occupation": noisy}), Flip(rate))]
        errors.append(
            [result - truth for result in (ours, GRR_Aggregator_MI(noisy, 9, 1), GRR_Aggregator_IBU(noisy, 9, 1))]
        )
    names = "debolt", "multi_freq_ldpy_inversion", "multi_freq_ldpy_iterated"
    show("root mean square error", **dict(zip(names, np.sqrt(np.square(errors).mean(axis=(0, 2))), strict=True)))


if __name__ == "__main__":
    main([blanks, flips, labels, shares], __doc__)
