"""The commands, from file to file."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn import datasets

from conftest import clustered_bits, clustered_points, machine
from debolt import BoltzmannMachine, Flip, load
from debolt.cli import demo
from debolt.tasks.experiments import talk
from oracles import Reference, bits


def test_help_loads_nothing_heavy():
    check = (
        "import sys, debolt.cli.commands; sys.exit(any(name in sys.modules for name in ('numpy', 'sklearn', 'numba')))"
    )
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


@pytest.mark.usefixtures("no_rough_checks", "short_anneals")
def test_demo(debolt, monkeypatch):
    monkeypatch.setattr(demo, "BoltzmannMachine", partial(BoltzmannMachine, visible="gaussian"))
    monkeypatch.setattr(demo, "_STEPS", 400)
    lines = debolt("demo", "--out", "d").stdout.splitlines()
    before, after = (float(line.split()[2]) for line in lines if line.startswith("Error"))
    assert after < 0.55 * before
    assert Image.open("d/digits.png").width > 500


def test_fit_denoise_sample_and_info(debolt):
    clean = clustered_bits(800, 16)[0].reshape(-1, 4, 4)
    np.savez("data.npz", train=Flip(0.05, 0.1).corrupt(clean, 0), other=clean)
    fitted = debolt("fit", "data.npz:train", "-o", "m.safetensors", "--noise", "flip:0.05,0.1", "--hidden", "8,4")
    assert "a true 0 reads as 1 with probability 0.05, a true 1 as 0 with 0.1" in fitted.stderr
    debolt("denoise", "data.npz:train", "-o", "out.npy", "--model", "m.safetensors")
    assert (np.load("out.npy") != clean).mean() < 0.02
    debolt("denoise", "data.npz:train", "-o", "p.npz", "--model", "m.safetensors", "--probabilities")
    assert np.array_equal(np.load("p.npz")["train"] > 0.5, np.load("out.npy"))
    for name in ("s.npy", "s.csv", "s.png"):
        debolt("sample", "m.safetensors", "-n", 9, "-o", name, "--seed", 4)
    assert np.array_equal(np.loadtxt("s.csv", delimiter=",").reshape(9, 4, 4), np.load("s.npy"))
    facts = json.loads(debolt("info", "m.safetensors", "--json").stdout)
    assert (facts["hidden"], facts["noise"]) == ([8, 4], {"kind": "flip", "up": 0.05, "down": 0.1})
    assert not Path("m.safetensors.checkpoint").exists()


def test_score_is_of_clean_rows_unless_told(debolt):
    reference = Reference.random("bdbm")
    machine(reference, noise=Flip(0.2)).save("m")
    np.save("rows.npy", bits(4))
    _, shares, log_partition = reference.support()
    printed = json.loads(debolt("score", "m", "rows.npy", "--json").stdout)
    assert (printed["log_likelihood"], printed["log_partition"]) == pytest.approx(
        (np.log(shares).mean(), log_partition)
    )
    assert (printed["exact"], printed["standard_error"]) == (True, 0)
    assert (
        json.loads(debolt("score", "m", "rows.npy", "--noise", "flip:0.2", "--json").stdout)["log_likelihood"]
        > np.log(shares).mean()
    )


def test_an_unconverged_score_says_so(debolt):
    machine(Reference.random(((300, 300), False), scale=30)).save("m")
    np.save("rows.npy", np.eye(300)[:3])
    assert "NOT CONVERGED" in debolt("score", "m", "rows.npy", "--effort", 0.01).stdout


def test_denoise_model_keeps_the_kind(debolt):
    machine(Reference.random("gbdbm")).save("m")
    rows = load("m").sample(2000)
    np.save("clean.npy", 0.7 * rows + 0.3 * rows.mean(axis=0))
    quick = "--samples", 20_000, "--steps", 100
    assert "On rows kept aside" in debolt("denoise-model", "m", "-o", "m2", "--data", "clean.npy", *quick).stdout
    debolt("denoise-model", "m2", "-o", "m3", "--beta", 3, "--covariance", "diagonal", *quick)
    assert [(load(name).hidden_sizes_, load(name).prior_.describe()["covariance"]) for name in ("m2", "m3")] == [
        ((3, 2), "full"),
        ((3, 2), "diagonal"),
    ]


def test_curve(debolt):
    np.save("rows.npy", clustered_bits(400, 5)[0])
    printed = debolt(
        "curve", "rows.npy", "--distortion", "hamming:2,1", "--beta", "9,1", "--prior", "table", "-o", "c.png", "--json"
    )
    sharp, blunt = json.loads(printed.stdout)["points"]
    assert (sharp["beta"], blunt["beta"]) == (9, 1)
    assert sharp["rate"] == pytest.approx(1.3, abs=0.25)
    assert blunt["distortion"] > sharp["distortion"]
    assert Image.open("c.png").width > 500


def test_reproduce(debolt, monkeypatch):
    digits = datasets.load_digits()
    np.savez("faces.npz", images=digits.images[:300], labels=digits.target[:300])
    monkeypatch.setitem(talk.QUICK_DESIGNS, "olivetti", talk.Design((8,), (5, 2), 60, 20, 20, 300, 100, 2, 0.01))
    debolt("reproduce", "olivetti", "--data", "faces.npz", "--out", "r", "--quick")
    rows = {row["key"]: row for row in json.loads(Path("r/report.json").read_text())["rows"]}
    assert rows["real"]["frechet"][0] < rows["noisy"]["frechet"][0]
    assert load("r/beta-5.safetensors").sample(1).shape == (1, 8, 8)
    assert {"diagonal", "means", "gaussian", "gaussian-of-samples", "longer"} < set(rows)


def test_reproduce_with_no_network(debolt, monkeypatch):
    def offline(**options):
        raise OSError("no route")

    monkeypatch.setattr(datasets, "fetch_olivetti_faces", offline)
    debolt.refuses("reproduce", "olivetti", saying="--data FILE.npz")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit real.npy -o m2 --noise flip:0.1", "all 0 and 1"),
        ("fit bits.npy -o m2 --noise flip:0.6,0.4", "says nothing"),
        ("fit real.npy -o m2 --noise gaussian:-1", "negative"),
        ("fit real.npy -o m2 --noise gaussian:25", "own units"),
        ("fit real.npy -o m2 --noise cauchy:1", "isn't one of"),
        ("fit real.npy -o m2 --noise gaussian:@bits.npy", "have shape (16, 4)"),
        ("fit real.npy -o m2 --hidden 5,x", "whole numbers"),
        ("fit real.npy -o m2 --hidden 5 --prior table", "for a Boltzmann machine"),
        ("fit real.npy -o m2 --prior table", "all 0 and 1"),
        ("fit real.npy -o m2 --patch 4", "a 2-D array is a table"),
        ("fit real.npy -o m2 --device cuda:99", "PyTorch"),
        ("fit infinite.npy -o m2", "infinite"),
        ("fit empty.npy -o m2", "no rows"),
        ("fit objects.npy -o m2", "plain numbers"),
        ("fit two.npz -o m2", "pick one"),
        ("fit absent.npy -o m2", "No such file"),
        ("fit real.npy -o nowhere/m2", "doesn't exist"),
        ("denoise real.npy -o real.npy --noise gaussian:1", "one of this command's inputs"),
        ("denoise real.npy -o out.docx --noise gaussian:1", "extension"),
        ("denoise real.npy -o out.npy", "--noise"),
        ("denoise real.npy -o out.npy --model m", "wrong number of columns"),
        ("denoise bits.npy -o out.npy --model real.npy", "isn't a debolt model"),
        ("denoise-model m -o m --beta 1", "inputs"),
        ("denoise-model m -o m2 --beta -1", "positive"),
        ("denoise-model m -o m2 --noise gaussian:1", "doesn't suit"),
        ("denoise-model m -o m2", "exactly one"),
        ("sample m -o grid.png", "aren't images"),
        ("curve real.npy --distortion hamming", "all 0 and 1"),
        ("curve real.npy --distortion squared --beta 0", "positive"),
    ],
)
def test_bad_input_is_one_message_and_touches_nothing(debolt, command, message):
    arrays = {
        "real": clustered_points(50),
        "bits": bits(4),
        "infinite": [[1, np.inf]],
        "empty": np.zeros((0, 3)),
        "objects": np.array([{}]),
    }
    for name, values in arrays.items():
        np.save(name, values)
    np.savez("two.npz", a=bits(2), b=bits(2))
    machine(Reference.random("rbm")).save("m")
    debolt.refuses(*command.split(), saying=message)
