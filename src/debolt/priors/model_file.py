"""An estimator as the facts and arrays of a model file."""

import numbers
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np

from debolt import channels
from debolt.core.conventions import Conventions
from debolt.core.kinds import ColumnKinds
from debolt.core.schema import Schema
from debolt.io.files.archive import read_archive, write_archive
from debolt.priors.codes import recoded
from debolt.priors.learning.validation import Check
from debolt.priors.safeguards import Safeguards
from debolt.priors.stacking.stack import Pool
from debolt.priors.tails import Fences
from debolt.runtime import progress
from debolt.runtime.arrays import Array, flattened, under
from debolt.runtime.errors import InputError

_LOCAL_OPTIONS = ("noise", "n_jobs", "verbose", "device", "callback")


def save(model: Any, path: Path, patches: bool = False) -> None:
    columns, noise = model.schema_, channels.stored(model.noise_)
    facts = {
        "prior": model.prior_.name,
        "states": columns.kinds.n_categories.tolist()
        if np.ptp(columns.kinds.n_categories)
        else columns.kinds.max_categories,
        "row_shape": list(columns.shape),
        "columns": columns.names,
        "categories": list(columns.categories.items()),
        "conventions": columns.conventions.to_facts(),
        "options": stored_options(model),
        "noise": noise,
        "needs_noise": model.needs_noise_ or (noise is None and model.noise_ is not None),
        "denoised": model.denoised_,
        "seed": model.seed_,
        "patches": patches,
        "history": [astuple(own) for own in getattr(model, "history_", ()) if isinstance(own, Check)],
    }
    arrays = model.prior_.to_arrays() | flattened({"fences": vars(model.fences_) if model.fences_ else {}})
    arrays |= flattened({"pool": model.pool_.to_arrays()} if model.pool_ else {})
    if model.safeguards_ is not None:
        arrays |= flattened({"safeguards": model.safeguards_.to_arrays()})
    if columns.ordered is not None:
        arrays["columns.ordered"] = columns.ordered
    if columns.empty is not None:
        arrays["columns.empty"] = columns.empty
    if columns.bounds is not None:
        arrays["columns.bounds"] = np.nan_to_num(columns.bounds)
    _restored(type(model), facts, arrays, f"the model for {path}")  # Nothing is written that can't be opened.
    write_archive(path, "model", facts, arrays)
    if model.holds_rows:
        progress.warn(f"{path} lists rows of the data, as a table prior must. Share it only as you would the data.")


def load(path: Path, estimators: dict[str, Any]) -> tuple[Any, bool]:
    """The estimator, and whether its rows are patches."""
    facts, arrays = read_archive(path, "model")
    if facts["format_version"] == 1:
        facts, arrays = _from_version_1(facts, arrays)
    if facts["format_version"] <= 2:
        facts, arrays = _from_version_2(facts, arrays)
    return _restored(estimators.get(facts.get("prior", "")), facts, arrays, str(path)), bool(facts["patches"])


def stored_options(model: Any) -> dict[str, Any]:
    options = {name: value for name, value in model.get_params(deep=False).items() if name not in _LOCAL_OPTIONS}
    if not isinstance(options["random_state"], numbers.Integral):
        options["random_state"] = None
    if isinstance(options.get("visible"), dict):
        options["visible"] = {str(name): np.asarray(kind).tolist() for name, kind in options["visible"].items()}
    return {name: np.asarray(value).tolist() for name, value in options.items()}


def _restored(estimator: Any, facts: dict[str, Any], arrays: dict[str, Array], what: str) -> Any:
    try:
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("it holds numbers that aren't finite")
        if "columns.bounds" in arrays:
            arrays = arrays | {"columns.bounds": _with_infinities(arrays["columns.bounds"])}
        kinds = ColumnKinds(np.broadcast_to(facts["states"], np.prod(facts["row_shape"])))
        columns = Schema(
            tuple(facts["row_shape"]),
            kinds,
            facts["columns"],
            dict(facts["categories"]),
            conventions=Conventions.from_facts(facts["conventions"]),
            **under("columns", arrays),
        )
        shapes = (columns.ordered, (len(kinds),)), (columns.empty, (len(kinds),)), (columns.bounds, (5, len(kinds)))
        if any(own is not None and own.shape != shape for own, shape in shapes) or any(
            len(labels) != kinds.n_categories[at] for at, labels in columns.categories.items()
        ):
            raise ValueError("its columns' kinds don't match")
        options = {name: tuple(value) if isinstance(value, list) else value for name, value in facts["options"].items()}
        noise = channels.restored(facts["noise"])
        model = estimator(noise=noise, **options)
        prior, fences = recoded.from_arrays(model.prior_type, arrays, kinds), under("fences", arrays)
        if fences and {fences[name].shape for name in ("low", "high", "width")} != {(np.sum(kinds.is_continuous),)}:
            raise ValueError("its fences don't match its columns")
        model.adopt(
            prior,
            columns,
            int(facts["seed"]),
            noise and noise.aligned(columns.names),
            Fences(**fences) if fences else None,
            Pool.from_arrays(pool, kinds) if (pool := under("pool", arrays)) else None,
        )
        if safeguards := under("safeguards", arrays):
            model.safeguards_ = Safeguards.from_arrays(safeguards, kinds)
        model.denoised_ = bool(facts["denoised"])
        model.needs_noise_ = bool(facts["needs_noise"])
        if facts.get("history"):
            model.history_ = [Check(*own) for own in facts["history"]]
        return model
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{what} is damaged: {error}") from None


def _with_infinities(bounds: Array) -> Array:
    return np.where(np.abs(bounds) == np.finfo(float).max, np.copysign(np.inf, bounds), bounds)


def _from_version_2(facts: dict[str, Any], arrays: dict[str, Array]) -> tuple[dict[str, Any], dict[str, Array]]:
    new_words = {"bits": "binary", "categories": "categorical", "reals": "continuous"}
    arrays = {".".join(new_words.get(word, word) for word in name.split(".")): a for name, a in arrays.items()}
    return facts | {"conventions": Conventions().to_facts(), "denoised": False}, arrays


def _from_version_1(facts: dict[str, Any], arrays: dict[str, Array]) -> tuple[dict[str, Any], dict[str, Array]]:
    bits = facts.get("binary")
    if facts.get("prior") == "boltzmann":
        names = {"landmark_means": "centroids.means", "landmark_shares": "centroids.weights"}
    else:
        names = {name: f"{'bits' if bits else 'reals'}.{name}" for name in arrays} | {"shares": "weights"}
    return facts | {"states": 2 if bits else 0, "categories": []}, {names.get(n, n): a for n, a in arrays.items()}
