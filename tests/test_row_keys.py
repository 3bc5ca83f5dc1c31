"""Finding the columns that put rows in order, and those that say whose rows they are."""

import numpy as np
import pandas as pd
import pytest

from debolt import InputError
from debolt.io.options import ReadOptions
from debolt.io.row_keys import RowKeys, row_keys
from debolt.io.rows import read_rows


def keys_of(data, time=None, group=None, search=True):
    return row_keys(read_rows(data, ReadOptions()), time, group, search)


@pytest.fixture
def panel():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"site": np.repeat([f"s{site}" for site in range(300)], 4), "round": [1, 2, 3, 4] * 300})
    return frame.assign(age=generator.integers(20, 60, 1200), pulse=generator.normal(70, 5, 1200))


@pytest.mark.parametrize("order", ["by site", "by round", "shuffled"])
def test_a_panel_s_keys_come_first_in_any_order_of_rows(panel, order):
    if order == "by round":
        panel = panel.sort_values("round", kind="stable")
    if order == "shuffled":
        panel = panel.sample(frac=1, random_state=0)
    keys = keys_of(panel)
    assert (next(iter(keys.times)), next(iter(keys.groups))) == ("round", "site")
    np.testing.assert_array_equal(keys.times["round"], panel["round"])
    np.testing.assert_array_equal(keys.groups["site"], pd.factorize(panel["site"])[0])
    assert keys.modelled["round"] == 0 and "site" not in keys.modelled


def test_an_index_holds_keys(panel):
    keys = keys_of(panel.set_index(["site", "round"]), group="site")
    assert (next(iter(keys.times)), list(keys.groups), keys.modelled) == ("round", ["site"], {})
    months = pd.period_range("1970-01", periods=3, freq="M")
    assert keys_of(panel[["pulse"]][:3].set_axis(months)).times["index"].tolist() == [0, 31, 59]


def test_named_keys_mark_what_is_unknown():
    long_ids = pd.array([2**60, 2**60 + 1, None, 2**60], "Int64")
    frame = pd.DataFrame({"when": ["1970-01-02", "", "1970-01-05", "9999-12-31"], "id": long_ids, "x": [1.5, 2, 4, 3]})
    keys = keys_of(frame, "when", "id", search=False)
    np.testing.assert_array_equal(keys.times["when"], [1, np.nan, 4, np.nan])
    assert keys.groups["id"].tolist() == [0, 1, -1, 0]


def test_an_array_s_keys_go_by_position(panel):
    array = panel[["pulse", "round"]].to_numpy()
    assert keys_of(array, 1, search=False).modelled == keys_of(array, "2", search=False).modelled == {"2": 1}


def test_unrelated_rows_counts_and_images_have_no_keys():
    generator = np.random.default_rng(0)
    for data in (generator.normal(size=(200, 5)), {"01": 5, "11": 7}, np.arange(160.0).reshape(10, 4, 4)):
        assert keys_of(data) == RowKeys()


@pytest.mark.parametrize(
    ("time", "group", "message"),
    [
        ("hour", None, "no column 'hour'"),
        ("site", None, "'site' holds text"),
        ("day", None, "which of its numbers is the day"),
        ("round", "round", "different columns"),
    ],
)
def test_a_key_that_cannot_be_used_is_refused(panel, time, group, message):
    with pytest.raises(InputError, match=message):
        keys_of(panel.assign(day=["01/02/2020", "02/03/2020"] * 600), time, group)
