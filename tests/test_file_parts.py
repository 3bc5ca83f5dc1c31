"""The command line on files that hold more than is modelled: circuits, arrays and an alignment's annotations."""

import json
from pathlib import Path

import numpy as np


def test_every_circuit_is_corrected_unless_one_is_picked(debolt):
    Path("in.json").write_text(json.dumps([{"0": 10, "1": 40}, {"0": 40, "1": 10}]))
    debolt("denoise", "in.json", "-o", "both.json", "--noise", "flip:0.1")
    debolt("denoise", "in.json:2", "-o", "second.json", "--noise", "flip:0.1")
    first, second = json.loads(Path("both.json").read_text())
    assert abs(first["1"] - (0.8 - 0.1) / (1 - 2 * 0.1)) < 0.03
    assert second == json.loads(Path("second.json").read_text())
    debolt.refuses("estimate", "in.json", "--noise", "flip:0.1", saying="in.json:1")


def test_a_denoised_archive_has_its_other_arrays(debolt):
    bits = np.tile([[0, 0, 0], [1, 1, 1]], (20, 1))
    np.savez("in.npz", train=bits, labels=np.arange(40))
    debolt("denoise", "in.npz:train", "-o", "out.npz", "--noise", "flip:0.01", "--prior", "table")
    with np.load("out.npz") as archive:
        assert archive["labels"].tolist() == list(range(40))
        assert archive["train"].tolist() == bits.tolist()


def test_an_alignment_that_cannot_be_converted_is_refused_before_fitting(debolt):
    Path("in.a3m").write_text(">twin\nACd\n>twin\nAG\n")
    result = debolt.run("denoise", "in.a3m", "-o", "out.sto", "--noise", "flip:0.1")
    assert "needs distinct names" in result.stderr
    assert "Model:" not in result.stderr
