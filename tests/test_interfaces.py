"""A name means one thing in Python and on the command line, and each is spoken to in its own terms."""

import ast
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import debolt as package
from conftest import clustered_bits
from debolt import Denoiser, Flip, InputError, Mixture, ProbabilityTable, denoise_model, load


def test_no_message_outside_the_command_line_names_a_flag():
    root = Path(package.__file__).parent
    flags = []
    for path in sorted(set(root.rglob("*.py")) - set((root / "cli").rglob("*.py"))):
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = [node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
        flags += [(path.name, text) for text in texts if isinstance(text, str) and re.search(r"--[a-z]{2}", text)]
    assert flags == []


def test_a_message_names_the_option_as_its_reader_types_it(debolt):
    table = pd.DataFrame({"pet": ["cat", "dog", "owl"] * 10 + ["Cat"]})
    table.to_csv("pets.csv", index=False)
    debolt.refuses("denoise", "pets.csv", "-o", "out.csv", "--noise", "flip:0.1", saying="--kind 'pet=category'")
    with pytest.raises(InputError, match=re.escape("kind={'pet': 'category'}")):
        Denoiser(Flip(0.1)).fit(table)


def test_a_denoised_model_has_one_score(debolt):
    clean = clustered_bits(400, 8)[0]
    np.save("clean.npy", clean)
    noisy = Denoiser(prior=Mixture(3), random_state=0).fit(Flip(0.1).corrupt(clean, 0))
    denoised = denoise_model(noisy, Flip(0.1), n_samples=2000)
    denoised.save("model.safetensors")
    printed = json.loads(debolt("score", "model.safetensors", "clean.npy", "--json").stdout)["log_likelihood"]
    assert isinstance(denoised, Denoiser)
    assert [denoised.score(clean), load("model.safetensors").score(clean)] == pytest.approx([printed, printed])
    assert printed > noisy.score(clean) + 0.3


def test_saving_a_model_that_lists_rows_says_so(debolt):
    np.save("rows.npy", clustered_bits(50, 4)[0])
    assert "lists rows of the data" in debolt("fit", "rows.npy", "-o", "model.safetensors", "--prior", "table").stderr
    with pytest.warns(UserWarning, match="lists rows of the data"):
        ProbabilityTable().fit(np.load("rows.npy")).save("model.safetensors")
