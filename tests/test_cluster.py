"""Work spread over a real Dask cluster on loopback."""

import os
import socket
import threading

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config

from conftest import clustered_bits, machine
from debolt import Denoiser, Flip, Gaussian, NeuralPrior, rate_distortion
from debolt.cli import cluster as cluster_option
from debolt.priors.factor.estimator import FactorModel
from oracles import Reference

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_results_are_the_same_even_when_a_worker_is_killed(client):
    model = machine(Reference.random(((40, 40), False), scale=0.6), noise=Flip(0.1))
    rows = Flip(0.1).corrupt(clustered_bits(9000, 40)[0], 0)

    def work():
        curve = rate_distortion(rows[:500, :6], "hamming", [1, 2, 3], prior="table", random_state=0)
        return model.posterior(rows)[0], model.likelihood(rows[:20]).rows, curve.points

    here = work()
    workers = client.run(os.getpid)
    killer = threading.Timer(1.0, os.kill, (next(iter(workers.values())), 9))
    with parallel_config(backend="dask"), distributed.get_task_stream(client) as tasks:
        killer.start()
        there = work()
    killer.join()
    assert len(tasks.data) >= 5
    assert np.array_equal(here[0], there[0])
    assert np.array_equal(here[1], there[1])
    assert here[2] == there[2]


def test_images_and_mixed_tables_go_to_the_cluster(client):
    generator = np.random.default_rng(0)
    image = Gaussian(10).corrupt(np.add.outer(np.arange(64.0), np.arange(64)), 0)
    kind = generator.integers(0, 3, 200)
    table = pd.DataFrame({"kind": np.array([*"abc"])[kind], "size": generator.normal(3 * kind)})
    table = table.mask(generator.random(table.shape) < 0.1)
    for X, noise in (([image], Gaussian(10)), (table, None)):
        model = Denoiser(noise, random_state=0).fit(X)
        here = model.denoise(X)  # First, so that the workers find its kernels compiled.
        with parallel_config(backend="dask"), distributed.get_task_stream(client) as tasks:
            there = model.denoise(X)
        assert tasks.data
        assert np.array_equal(here, there)


def correlated_rows():
    generator = np.random.default_rng(0)
    return generator.normal(size=(120, 1)) + generator.normal(0, 0.1, (120, 3))


@pytest.mark.parametrize("prior", ["factor", "neural"])
def test_factor_and_neural_priors_go_to_the_cluster(client, prior):
    if prior == "neural":
        pytest.importorskip("torch")
        model = NeuralPrior(Gaussian(0.1), n_steps=5, width=8, n_jobs=1, random_state=0)
    else:
        model = FactorModel(1, Gaussian(0.1), random_state=0)
    rows = correlated_rows()
    here = model.fit(rows).denoise(rows)
    with parallel_config(backend="dask"), distributed.get_task_stream(client) as tasks:
        there = model.denoise(rows)
    assert tasks.data
    assert np.array_equal(here, there)


def test_a_table_is_checked_on_the_cluster(client, debolt):
    rows = correlated_rows()
    rows[7, 1] += 3
    np.save("rows.npy", rows)
    debolt("check", "rows.npy", "-o", "here.csv")
    with distributed.get_task_stream(client) as tasks:
        debolt("check", "rows.npy", "-o", "there.csv", "--scheduler", client.scheduler.address)
    assert tasks.data
    assert pd.read_csv("there.csv")["row"][0] == 8
    assert pd.read_csv("there.csv").equals(pd.read_csv("here.csv"))


def test_the_scheduler_option(client, debolt, monkeypatch):
    machine(Reference.random("rbm"), noise=Flip(0.2)).save("m")
    np.save("rows.npy", clustered_bits(100, 4)[0])
    command = "denoise", "rows.npy", "--model", "m", "-o"
    debolt(*command, "here.npy")
    debolt(*command, "there.npy", "--scheduler", client.scheduler.address)
    assert np.array_equal(np.load("here.npy"), np.load("there.npy"))
    monkeypatch.setattr(cluster_option, "_SECONDS_TO_ANSWER", 0.5)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        debolt.refuses(
            *command,
            "x.npy",
            "--scheduler",
            f"tcp://127.0.0.1:{silent.getsockname()[1]}",
            saying="no Dask scheduler answered",
        )
