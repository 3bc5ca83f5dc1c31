"""The examples in docstrings run, and all that users call has one."""

import doctest
import inspect
from importlib import import_module
from pathlib import Path

import pytest

import debolt

ROOT = Path(debolt.__file__).parent
FILES = sorted(file for file in ROOT.rglob("*.py") if ">>>" in file.read_text("utf-8"))
MODULES = [".".join(file.relative_to(ROOT).with_suffix("").parts) for file in FILES]


@pytest.mark.parametrize("name", MODULES)
def test_examples_give_what_they_show(name, tmp_path, monkeypatch):
    if name.startswith("priors.neural"):
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    outcome = doctest.testmod(import_module(f"debolt.{name}"))
    assert outcome.attempted and not outcome.failed


@pytest.mark.parametrize("name", [name for name in debolt.__all__ if not name.endswith("Error")])
def test_a_public_name_has_its_parameters_and_an_example(name):
    docstring = inspect.getdoc(getattr(debolt, name))
    assert "Parameters\n---" in docstring and ">>>" in docstring
