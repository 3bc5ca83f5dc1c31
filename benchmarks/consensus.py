"""True labels from crowds, beside the majority vote and crowd-kit's Dawid-Skene.

Each set is crowd/NAME.csv.gz, with item, rater and label, and crowd/NAME_truth.csv.gz, with some items' gold labels.
"""

import time

import numpy as np
import pandas as pd
from crowdkit.aggregation import DawidSkene

import debolt
from common import main, show

PUBLISHED = ["bird", "rte", "dog", "web", "face", "trec", "product", "ms"]
N_BINS = 10


def crowd_sets(folder):
    for path in sorted((folder / "crowd").glob("*_truth.csv.gz")):
        name = path.name.removesuffix("_truth.csv.gz")
        ratings = pd.read_csv(path.with_name(f"{name}.csv.gz"))
        truth = pd.read_csv(path, index_col=0).iloc[:, 0]
        yield name, ratings, truth[truth.index.isin(ratings["item"])]


def vote_accuracy(ratings, truth):
    """A tie counts as a random choice among its labels."""
    votes = ratings.value_counts(["item", "label"])
    is_winner = votes == votes.groupby("item").transform("max")
    chances = is_winner / is_winner.groupby("item").transform("sum")
    return chances.reindex(list(truth.items()), fill_value=0).mean()


def calibration_error(probabilities, is_right):
    """The mean gap between probability and accuracy, in bins of equal width."""
    bins = np.minimum(probabilities * N_BINS, N_BINS - 1).astype(int)
    return np.abs(np.bincount(bins, probabilities - is_right)).sum() / len(bins)


def with_seconds(function, ratings):
    start = time.process_time()
    result = function(ratings)
    return result, time.process_time() - start


def by_debolt(ratings):
    return debolt.consensus(ratings).set_index("item")


def by_crowd_kit(ratings):
    probabilities = DawidSkene().fit_predict_proba(ratings.set_axis(["task", "worker", "label"], axis=1))
    return pd.DataFrame({"label": probabilities.idxmax(axis=1), "probability": probabilities.max(axis=1)})


def crowds(folder):
    rows = {}
    for name, ratings, truth in crowd_sets(folder):
        row = {"vote": vote_accuracy(ratings, truth)}
        for method, function in (("debolt", by_debolt), ("crowd_kit", by_crowd_kit)):
            if not rows:  # The first call loads code.
                function(ratings)
            result, seconds = with_seconds(function, ratings)
            result = result.loc[truth.index]
            is_right = (result["label"] == truth).to_numpy()
            row[method] = is_right.mean()
            row[f"{method}_calibration_error"] = calibration_error(result["probability"].to_numpy(), is_right)
            row[f"{method}_seconds"] = seconds
        rows[name] = row
        show(name, ratings=len(ratings), **{key: round(value, 3) for key, value in row.items()})

    table = pd.DataFrame(rows).T
    show("mean of all", **table.mean().round(4))
    if set(PUBLISHED) <= set(rows):
        show("mean of the eight with published figures", **table.loc[PUBLISHED].mean().round(4))


def scale(folder):
    """Five ratings an item, and a rater for each 50 ratings, so that items × raters grows as the square."""
    generator = np.random.default_rng(0)
    for n_ratings, n_labels in ((10**4, 5), (10**5, 5), (10**6, 5), (10**5, 200)):
        truth = generator.integers(n_labels, size=n_ratings // 5)
        accuracies = generator.uniform(0.3, 0.95, n_ratings // 50)
        items = np.repeat(np.arange(len(truth)), 5)
        raters = generator.integers(len(accuracies), size=n_ratings)
        knows = generator.random(n_ratings) < accuracies[raters]
        labels = np.where(knows, truth[items], generator.integers(n_labels, size=n_ratings))
        ratings = pd.DataFrame({"item": items, "rater": raters, "label": labels})
        by_debolt(ratings[:1000])
        result, seconds = with_seconds(by_debolt, ratings)
        accuracy = np.mean(result["label"] == truth)
        label = f"{n_ratings:,} ratings, {n_labels} labels"
        show(label, accuracy=accuracy, mean_probability=result["probability"].mean(), seconds=round(seconds, 2))


if __name__ == "__main__":
    main([crowds, scale], __doc__)
