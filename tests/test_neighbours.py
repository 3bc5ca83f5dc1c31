"""Estimates from neighbouring rows and from groups."""

import numpy as np
import pandas as pd
import pytest

from debolt import Denoiser, InputError
from debolt.io.noise.level import signal_noise_level
from debolt.priors.neighbours.order import RowOrder


def rms(errors):
    return float(np.sqrt(np.mean(np.square(errors))))


def test_interpolation_follows_time_within_each_group():
    generator = np.random.default_rng(0)
    times = generator.uniform(0, 10, 60)
    groups = generator.integers(0, 3, 60)
    values = generator.normal(size=60)
    is_observed = generator.random(60) < 0.7
    line = RowOrder.of(60, times, groups).surroundings(is_observed).interpolated(values[:, None])[:, 0]
    for row in range(60):
        others = np.flatnonzero(is_observed & (groups == groups[row]) & (np.arange(60) != row))
        others = others[times[others].argsort()]
        assert line[row] == pytest.approx(np.interp(times[row], times[others], values[others]))


def test_held_out_cells_get_gaps_like_the_real_ones():
    is_observed = np.arange(2000) % 200 >= 20
    order = RowOrder.of(2000, None, None)
    distances = order.surroundings(is_observed, np.random.default_rng(0)).distances.min(axis=0)[200:]
    assert distances[is_observed[200:]].mean() == pytest.approx(distances[~is_observed[200:]].mean(), rel=0.15)


@pytest.fixture(scope="module")
def series():
    generator = np.random.default_rng(0)
    level = np.convolve(generator.normal(size=309), np.hanning(10), "valid")
    truth = pd.DataFrame({"when": pd.date_range("2020-01-01", periods=300, freq="h"), "level": level})
    truth["other"] = generator.normal(size=300)
    is_hidden = (np.arange(300) + 10) % 20 < 2
    return truth, truth.assign(level=truth["level"].mask(is_hidden)), is_hidden


def test_a_shuffled_series_is_filled_better_than_by_interpolation(series, capsys):
    truth, holed, is_hidden = series
    filled = Denoiser(random_state=0, verbose=True).fit_denoise(holed.sample(frac=1, random_state=0)).sort_index()
    assert "in order of when for level" in capsys.readouterr().err
    line = holed["level"].interpolate()
    assert rms((filled["level"] - truth["level"])[is_hidden]) < 0.6 * rms((line - truth["level"])[is_hidden])


def test_a_pipeline_uses_other_rows_only_when_told_to(series):
    truth, holed, is_hidden = series
    alone = Denoiser(random_state=0)
    fitted = alone.fit_transform(holed)
    pd.testing.assert_frame_equal(alone.transform(holed[10:11]), fitted[10:11])
    in_order = Denoiser(prior="gaussian", time="when", random_state=0).fit(holed).transform(holed)
    assert Denoiser(prior="gaussian", time="when").fit(holed).transform(holed[10:11]).notna().all(axis=None)
    errors = [rms((result["level"] - truth["level"])[is_hidden]) for result in (in_order, fitted)]
    assert errors[0] < errors[1] / 4


def test_a_missing_time_is_put_between_its_neighbours(series):
    truth, _, is_hidden = series
    filled = Denoiser(random_state=0).fit_denoise(truth.assign(when=truth["when"].mask(is_hidden)))
    assert filled["when"].equals(truth["when"])


def test_constant_traits_are_copied_within_a_group(debolt):
    generator = np.random.default_rng(0)
    people = pd.DataFrame({"patient_id": np.arange(60) + 700, "height": generator.normal(170, 9, 60).round(1)})
    people["blood"] = generator.choice(["A", "B", "O"], 60)
    truth = people.loc[people.index.repeat(4)].reset_index(drop=True).assign(pulse=generator.normal(70, 8, 240))
    holed = truth.copy()
    holed.loc[::5, "height"] = np.nan
    holed.loc[1::7, "blood"] = None
    holed.to_csv("in.csv", index=False)
    assert "of each patient_id" in debolt("denoise", "in.csv", "-o", "out.csv").stderr
    assert pd.read_csv("out.csv")[["height", "blood"]].equals(truth[["height", "blood"]])
    drawn = Denoiser(random_state=0).fit(holed).draws(holed, 1)
    assert (drawn["height"] == truth["height"]).all() and (drawn["blood"] == truth["blood"]).all()


def test_a_limit_is_respected_beside_missing_values(series):
    _, holed, _ = series
    is_low = holed["level"] < -1
    written = holed.assign(level=holed["level"].round(3).astype(str).mask(is_low, "<-1").mask(holed["level"].isna()))
    filled = Denoiser(time="when", random_state=0).fit_denoise(written)
    assert (filled["level"].astype(float)[is_low] <= -1).all()


def test_keys_that_do_not_help_are_not_used(series, capsys):
    truth, _, is_hidden = series
    holed = truth.assign(other=truth["other"].mask(is_hidden), shop_id=np.arange(300) % 15)
    Denoiser(prior="gaussian", time="when", group="shop_id", verbose=True).fit_denoise(holed)
    assert "Not using the other rows of each shop_id, in order of when" in capsys.readouterr().err


def test_a_key_that_is_not_there_is_refused(series):
    with pytest.raises(InputError, match="no column 'hour'"):
        Denoiser(time="hour").fit(series[1])
    with pytest.raises(InputError, match="are for tables"):
        Denoiser("flip:0.1", group="a").fit({"00": 5, "11": 5})


def test_a_spectrum_is_smoothed_with_no_options_and_keeps_a_narrow_line(debolt):
    wavelength = np.linspace(400, 700, 400).round(3)
    clean = 10 + 6 * np.exp(-np.square((wavelength - 500) / 8)) + np.sin(wavelength / 40)
    clean[300] += 15
    noisy = clean + np.random.default_rng(0).normal(size=400)
    pd.DataFrame({"wavelength": wavelength, "flux": noisy}).to_csv("in.csv", index=False)
    debolt("denoise", "in.csv", "-o", "out.csv")
    out = pd.read_csv("out.csv")
    assert (out["wavelength"] == wavelength).all()
    assert rms(out["flux"] - clean) < 0.4
    assert out["flux"][300] == pytest.approx(clean[300], abs=3)


def test_a_few_huge_error_bars_do_not_spoil_a_series():
    generator = np.random.default_rng(0)
    clean = 10 * np.sin(np.arange(200) / 15)
    bars = np.where(generator.random(200) < 0.05, 500, 1.0)
    table = pd.DataFrame({"t": np.arange(200), "y": generator.normal(clean, bars), "y_err": bars})
    assert rms(Denoiser("gaussian:{}_err", "independent", time="t").fit_denoise(table)["y"] - clean) < 0.8


def test_only_white_noise_on_a_signal_is_taken_for_noise():
    steps = np.random.default_rng(0).normal(size=(600, 1))
    wave = 3 * np.sin(np.arange(600) / 30)[:, None]
    assert signal_noise_level(wave + 0.5 * steps).sigma == pytest.approx(0.5, rel=0.1)
    for other in (steps, steps.cumsum(axis=0), wave):
        assert signal_noise_level(other) is None
