"""Mending categories and labels, and estimating shares in tables of mixed columns, beside peers."""

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import scale

from common import main, show, splits, timed
from debolt import Denoiser, Flip, estimate


def table(folder, name):
    """The table as pandas reads it, and which columns are scored as categories. Marketing's numbers are all codes."""
    frame = pd.read_csv(folder / "tables" / f"{name}.csv")
    return frame, [label for label, column in frame.items() if name == "marketing" or column.dtype.kind not in "if"]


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
    main([flips, labels, shares], __doc__)
