import gc
import os
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import settings
from typer.testing import CliRunner

from debolt import BoltzmannMachine
from debolt.cli.commands import app
from debolt.priors.boltzmann.sampling import annealing, exact
from debolt.priors.learning.validation import Report, ValidatedTraining
from oracles import KINDS, Reference

os.environ["OMP_NUM_THREADS"] = "1"  # On tiny tensors PyTorch's threads only wait for each other.
os.environ["LOKY_MAX_CPU_COUNT"] = "1"  # The workers fill the cores. Tests of threads ask for their own.
os.environ["DEBOLT_TRACEBACK"] = "1"
gc.set_threshold(200_000)  # Imports and compilation make many objects, and little garbage.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

TORCH_DEVICE = os.environ.get("DEBOLT_TEST_DEVICE", "cpu")


def machine(reference, **options):
    return BoltzmannMachine.from_parameters(
        reference.weights, reference.biases, reference.sigma, random_state=0, **options
    )


def clustered_bits(rows, columns, shares=(0.6, 0.3, 0.1), seed=0):
    generator = np.random.default_rng(seed)
    prototypes = generator.random((len(shares), columns)) < 0.5
    return prototypes[generator.choice(len(shares), rows, p=shares)].astype(np.uint8), prototypes


def clustered_points(rows, seed=0):
    generator = np.random.default_rng(seed)
    return np.array([[0, 0], [5, 1], [1, 6]])[generator.choice(3, rows)] + generator.normal(0, 0.3, (rows, 2))


@pytest.fixture(params=KINDS)
def reference(request):
    """Each of the talk's four machines."""
    return Reference.random(request.param)


@pytest.fixture
def no_exact_sums(monkeypatch):
    """Sends tiny machines down the paths that large ones take."""
    monkeypatch.setattr(exact, "costs", lambda network: exact.Costs(np.inf, np.inf))


@pytest.fixture
def no_rough_checks(monkeypatch):
    """Leaves out the scores that are only for a fit's history, and don't change its machine."""
    monkeypatch.setattr(ValidatedTraining, "_report_within", lambda self, steps, steps_done: Report(steps_done))


@pytest.fixture
def short_anneals(monkeypatch):
    """Gives a small machine's samples the short anneal that a large one's get."""
    monkeypatch.setattr(annealing, "_MAX_SAMPLE_STEPS", annealing._MIN_SAMPLE_STEPS)


@dataclass
class Command:
    """Runs the command line in a scratch folder."""

    folder: object

    def run(self, *words):
        return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)

    def __call__(self, *words):
        result = self.run(*words)
        assert result.exit_code == 0, result.output
        return result

    def refuses(self, *words, saying):
        """It fails with one message, and touches no file."""
        before = self.contents()
        result = self.run(*words)
        assert result.exit_code != 0
        assert saying in result.stderr
        assert self.contents() == before

    def contents(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}


@pytest.fixture
def debolt(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(tmp_path)
