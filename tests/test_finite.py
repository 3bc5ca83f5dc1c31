"""No method gives a result that isn't finite, or a model that can't be opened again."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from conftest import clustered_points
from debolt import (
    BoltzmannMachine,
    Denoiser,
    DivergenceError,
    Flip,
    Gaussian,
    InputError,
    Laplace,
    Mixture,
    ProbabilityTable,
    SquaredError,
    load,
)

PRIORS = {
    "auto": Denoiser,
    "mixture": lambda noise: Mixture(noise=noise),
    "components": lambda noise: Mixture(3, noise),
    "machine": lambda noise: BoltzmannMachine(noise=noise, n_steps=10),
    "diagonal": lambda noise: BoltzmannMachine((4, 3), noise, covariance="diagonal", n_steps=10),
}
TABLES = {
    "seed": st.integers(0, 2**32),
    "rows": st.sampled_from([3, 8, 40, 150]),
    "columns": st.sampled_from([1, 2, 5, 18]),
    "blanks": st.sampled_from([0, 0, 0.1, 0.7]),
}


def with_blanks(values, blanks, generator):
    values[1:][generator.random(values[1:].shape) < blanks] = np.nan
    return values


def assert_all_is_finite(model, values, noise, path):
    model.set_params(random_state=0).fit(values).save(path)
    results = [model.denoise(values), *model.posterior(values)] if noise is None or noise.ndim < 2 else []
    saved = load(path)
    results += [
        *saved.posterior(values, noise),
        saved.sample_posterior(values[:5], 2, noise and noise.of_rows(slice(5))),
    ]
    results += [saved.likelihood(values, noise, effort=0.001).rows, saved.sample(5)]
    assert all(np.isfinite(result).all() for result in results)


@settings(max_examples=30, phases=[Phase.generate])
@given(
    prior=st.sampled_from(list(PRIORS)),
    noise=st.sampled_from(["none", "one", "tiny", "column", "cell", "matrix", "laplace", "squared"]),
    shape=st.sampled_from(["plain", "heavy", "constant", "copies", "whole"]),
    scale=st.sampled_from([1, 1e-30, 1e30]),
    unlike=st.sampled_from([1, 1e12]),
    **TABLES,
)
def test_reals(tmp_path_factory, prior, noise, shape, scale, unlike, seed, rows, columns, blanks):
    generator = np.random.default_rng(seed)
    units = scale * np.geomspace(1, unlike, columns)
    values = generator.standard_t(0.8 if shape == "heavy" else 30, (rows, columns))
    if shape in ("constant", "copies"):
        values[:, : (columns + 1) // 2] = 3 if shape == "constant" else values[:, -1:]
    values = with_blanks((values.round() if shape == "whole" else values) * units, blanks, generator)
    cells = 0.1 * generator.lognormal(0, 3, values.shape)
    roots = 0.1 * generator.normal(size=(rows, columns, 2)) * units[:, None]
    channel = {
        "none": None,
        "one": Gaussian(0.1 * scale),
        "tiny": Gaussian(1e-15 * scale),
        "column": Gaussian(0.1 * units * (np.arange(columns) % 2)),
        "cell": Gaussian(cells * units * (cells > 1e-3)),
        "matrix": Gaussian(roots @ roots.mT),
        "laplace": Laplace(0.1 * units),
        "squared": SquaredError(scale**-2),
    }[noise]
    try:
        assert_all_is_finite(PRIORS[prior](channel), values, channel, tmp_path_factory.mktemp("finite") / "m")
    except InputError as error:
        assert "over twice the data's standard deviation" in str(error)


@given(
    prior=st.sampled_from([*PRIORS, "table"]),
    rates=st.sampled_from([None, (0, 0), (0, 0.3), (1e-12, 1e-12), (0.49, 0.49), (1, 1)]),
    share=st.sampled_from([0, 0.02, 0.5]),
    **TABLES,
)
def test_bits(tmp_path_factory, prior, rates, share, seed, rows, columns, blanks):
    generator = np.random.default_rng(seed)
    noise = rates and Flip(*rates)
    values = with_blanks((generator.random((rows, columns)) < share) * 1.0, blanks, generator)
    assert_all_is_finite(
        PRIORS.get(prior, ProbabilityTable)(noise), values, noise, tmp_path_factory.mktemp("finite") / "m"
    )


def test_what_overflows_is_an_error_and_nothing_is_written(tmp_path):
    model = Mixture(1).fit(clustered_points(50))
    with pytest.raises(InputError, match="beyond"):
        model.denoise([[1e200, 0]])
    model.prior_.families["continuous"].means[:] = np.nan
    for method in (model.denoise, model.score, model.sample_posterior):
        with pytest.raises(DivergenceError, match="overflowed"), np.errstate(all="ignore"):
            method([[np.nan, 0]])
    with pytest.raises(InputError, match="aren't finite"):
        model.save(tmp_path / "m")
    assert not list(tmp_path.iterdir())
