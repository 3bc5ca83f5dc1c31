"""Model files: whole, safe to open, and readable by every later release."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

from conftest import machine
from debolt import InputError, load
from debolt.io.files import archive
from oracles import Reference

STORED = Path(__file__).parent / "models"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_stored_models_give_the_same_scores(name, tmp_path):
    saved = load(STORED / name)
    saved.save(tmp_path / name)
    for opened in (saved, load(tmp_path / name)):
        model = getattr(opened, "model_", opened)
        rows = EXPECTED[name]["rows"]
        rows = pd.DataFrame(rows) if isinstance(rows, dict) else rows
        np.testing.assert_allclose(model.score_samples(rows), EXPECTED[name]["scores"], rtol=1e-5)
        assert model.sample(2).shape == (2, *np.shape(rows)[1:])


@pytest.mark.parametrize("name", [name for name in EXPECTED if "holed" in EXPECTED[name]])
def test_stored_base_models_give_the_same_imputations(name):
    holed = pd.DataFrame(EXPECTED[name]["holed"], columns=list(EXPECTED[name]["rows"]))
    means, _ = load(STORED / name).posterior(holed)
    np.testing.assert_allclose(means.drop(columns="tree").to_numpy(float), EXPECTED[name]["means"], rtol=1e-5)


def test_a_round_trip_changes_nothing(reference, tmp_path):
    reference.weights[0] = np.asfortranarray(reference.weights[0])
    model = machine(reference)
    model.save(tmp_path / "m")
    opened = load(tmp_path / "m")
    assert opened.get_params() == model.get_params()
    assert np.array_equal(opened.sample(50), model.sample(50))
    np.testing.assert_allclose(opened.to_parameters()["weights"][0], reference.weights[0])
    np.testing.assert_allclose(opened.to_parameters()["biases"][1], reference.biases[1])


def test_every_damaged_byte_is_noticed(tmp_path):
    machine(Reference.random("rbm")).save(tmp_path / "m")
    whole = (tmp_path / "m").read_bytes()
    for index in range(0, len(whole), 7):
        for damaged in (whole[:index], whole[:index] + bytes([whole[index] ^ 0x11]) + whole[index + 1 :]):
            (tmp_path / "bad").write_bytes(damaged)
            with pytest.raises(InputError):
                load(tmp_path / "bad")


def test_foreign_and_future_files(tmp_path, monkeypatch):
    (tmp_path / "pickle").write_bytes(pickle.dumps({"weights": 1}))
    save_file({"weights": np.eye(2)}, tmp_path / "other")
    for name in ("pickle", "other"):
        with pytest.raises(InputError, match="isn't a debolt model"):
            load(tmp_path / name)
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT_VERSION", 99)
        machine(Reference.random("rbm")).save(tmp_path / "future")
    with pytest.raises(InputError, match="version 99"):
        load(tmp_path / "future")


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_earlier_file(tmp_path, monkeypatch, failure):
    def half_written(path, content):
        path.write_text("half")
        raise failure

    (tmp_path / "m").write_text("earlier")
    monkeypatch.setattr(Path, "write_bytes", half_written)
    with pytest.raises(type(failure)):
        machine(Reference.random("rbm")).save(tmp_path / "m")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"m": "earlier"}
