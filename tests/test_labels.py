"""Columns and rows are matched by their labels: in every method, for labels of every type."""

import numpy as np
import pandas as pd
import pytest

from conftest import clustered_bits, clustered_points
from debolt import (
    BoltzmannMachine,
    Denoiser,
    Flip,
    Gaussian,
    Hamming,
    InputError,
    Mixture,
    estimate,
    frechet_distance,
    load,
    rate_distortion,
)

LABELS = {"text": ["mass", "age"], "numbers": [0, 1], "years": [2020, 1990], "tuples": [("a", 1), ("a", 2)]}
LEVELS = [0.1, 1.0]


@pytest.fixture(scope="module", params=LABELS)
def frame(request):
    return pd.DataFrame(clustered_points(200), columns=pd.Index(LABELS[request.param]), index=range(500, 300, -1))


@pytest.fixture(scope="module", params=["mixture", "boltzmann", "saved"])
def model(request, frame, tmp_path_factory):
    if request.param == "boltzmann":
        return BoltzmannMachine((4,), Gaussian(LEVELS), n_steps=30, random_state=0).fit(frame)
    fitted = Mixture(3, Gaussian(LEVELS), random_state=0).fit(frame)
    fitted.save(path := tmp_path_factory.mktemp("model") / "m")
    return load(path) if request.param == "saved" else fitted


def test_every_method_takes_columns_in_any_order(model, frame):
    swapped = frame.iloc[:, ::-1]
    wanted = model.denoise(frame).iloc[:, ::-1]
    assert wanted.index.equals(frame.index)
    for noise in ("own", model.noise_, model.noise, Gaussian(pd.Series(LEVELS, frame.columns)), Gaussian(LEVELS[::-1])):
        pd.testing.assert_frame_equal(model.denoise(swapped, noise), wanted)
    pd.testing.assert_frame_equal(model.posterior(swapped)[1], model.posterior(frame)[1].iloc[:, ::-1])
    np.testing.assert_array_equal(np.vstack([moments.mean for _, moments in model.posterior_batches(swapped)]), wanted)
    np.testing.assert_array_equal(model.sample_posterior(swapped), model.sample_posterior(frame)[:, :, ::-1])
    np.testing.assert_array_equal(model.score_samples(swapped), model.score_samples(frame))
    np.testing.assert_array_equal(model.denoise(frame.to_numpy(), model.noise_)[:, ::-1], wanted)


def test_a_denoiser_takes_columns_in_any_order(frame):
    model = Denoiser(Gaussian(LEVELS), Mixture(3), random_state=0).fit(frame)
    swapped = frame.iloc[:, ::-1]
    for noise in ("own", model.model_.noise_, Gaussian(LEVELS[::-1])):
        pd.testing.assert_frame_equal(model.denoise(swapped, noise), model.denoise(frame).iloc[:, ::-1])


def test_error_bars_are_matched_by_row_and_by_column(model, frame):
    errors = frame.abs() / 5
    pd.testing.assert_frame_equal(
        model.denoise(frame, errors=errors.iloc[::-1, ::-1]), model.denoise(frame, errors=errors)
    )
    pd.testing.assert_frame_equal(model.denoise(frame[:9], errors=errors), model.denoise(frame[:9], errors=errors[:9]))
    with pytest.raises(InputError, match="rows of the noise"):
        model.denoise(frame, errors=errors.set_axis(frame.index + 1))


@pytest.mark.parametrize("form", ["{}_err", "{}_error", "e_{}"])
def test_error_bars_may_be_named_after_their_columns(form):
    frame = pd.DataFrame(clustered_points(200), columns=["mass", "age"])
    model = Mixture(3, Gaussian(LEVELS)).fit(frame)
    errors = pd.DataFrame({"age": np.ones(200), "mass": 0.1})
    pd.testing.assert_frame_equal(model.denoise(frame, errors=errors.rename(columns=form.format)), model.denoise(frame))
    with pytest.raises(InputError, match="no column 'age'"):
        model.denoise(frame.rename(columns={"age": "size"}))
    with pytest.raises(InputError, match="lack age"):
        model.denoise(frame, Gaussian(pd.Series({"mass": 1.0, "size": 0.1})))


def test_groups_and_weights_follow_the_index(frame):
    groups = pd.Series(frame.iloc[:, 0] > 3)
    weights = pd.Series(np.arange(200) % 3, frame.index)
    shuffled = [series.sample(frac=1, random_state=0) for series in (groups, weights)]
    wanted = estimate(frame, Gaussian(1), by=groups.to_numpy(), sample_weight=weights.to_numpy())
    assert estimate(frame, Gaussian(1), by=shuffled[0], sample_weight=shuffled[1]) == wanted
    means = [Mixture(1).fit(frame, sample_weight=repeats).means_ for repeats in (weights.to_numpy(), shuffled[1])]
    np.testing.assert_allclose(*means)


def test_functions_of_two_sets_of_rows_match_their_columns(frame):
    assert frechet_distance(frame, frame.iloc[:, ::-1]) == pytest.approx(0, abs=1e-9)
    rows = pd.DataFrame(clustered_bits(200, 3)[0], columns=list("abc"))
    plain = rate_distortion(rows, Hamming(up=[1, 2, 3]), [1], test=rows, prior="table")
    costs = Hamming(up=pd.Series({"c": 3, "a": 1, "b": 2}))
    labelled = rate_distortion(rows, costs, [1], test=rows[["c", "a", "b"]], prior="table")
    assert labelled.points[0].distortion == plain.points[0].distortion


def test_corruption_and_a_warm_start_match_their_columns():
    rows = pd.DataFrame({"a": [0] * 90 + [1] * 10, "b": 1})
    assert Flip(pd.Series({"b": 0.0, "a": 0.4})).corrupt(rows, 0)[:, 1].all()
    model = BoltzmannMachine(n_steps=50, warm_start=True, random_state=0).fit(rows).fit(rows[["b", "a"]])
    assert model.sample(500).mean(axis=0) == pytest.approx([0.1, 1], abs=0.06)
