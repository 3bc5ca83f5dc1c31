"""An estimator as the facts and arrays of a model file. `docs/model-files.md` lists them."""

import math
from collections.abc import Mapping
from dataclasses import astuple
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from debolt.core import storage
from debolt.core.conventions import Conventions
from debolt.core.kinds import ColumnKinds
from debolt.core.privacy import MIN_ROWS
from debolt.core.relations import Relations
from debolt.core.schema import Bounds, Schema
from debolt.io.files.archive import read_archive, write_archive
from debolt.io.noise import labelled, stored
from debolt.priors.codes import recoded
from debolt.priors.learning.validation import Check
from debolt.priors.migrations import Facts, migrated
from debolt.priors.safeguards import Safeguards
from debolt.priors.sequential.sampler import SequentialSampler
from debolt.priors.stacking.stack import Stack
from debolt.priors.tails import OutlierBounds
from debolt.runtime import progress
from debolt.runtime.arrays import Array, flattened, under
from debolt.runtime.errors import InputError

if TYPE_CHECKING:
    from debolt.priors.estimator import PriorEstimator

_LOCAL_OPTIONS = ("noise", "n_jobs", "verbose", "device", "callback", "network")  # They belong to a run, or are code.


def save(model: "PriorEstimator", path: Path, patches: bool = False) -> None:
    """Write a fitted estimator. `patches` says that its rows are patches of images."""
    noise = stored.to_facts(model.noise_)
    facts = {
        "prior": model.name,
        **_schema_facts(model.schema_),
        "options": stored_options(model),
        "noise": noise,
        "needs_noise": model.needs_noise_ or (noise is None and model.noise_ is not None),
        "denoised": model.denoised_,
        "seed": model.seed_,
        "patches": patches,
        "history": [astuple(entry) for entry in getattr(model, "history_", ()) if isinstance(entry, Check)],
    }
    arrays = (
        model.prior_.to_arrays() | _schema_arrays(model.schema_) | storage.to_arrays(model.outlier_bounds_, "fences")
    )
    if model.stack_ is not None:
        arrays |= flattened({"pool": model.stack_.to_arrays()})
    arrays |= storage.to_arrays(model.sampler_, "sampler")
    if model.safeguards_ is not None:
        arrays |= flattened({"safeguards": model.safeguards_.to_arrays()})
    _restored(type(model), facts, arrays, f"the model for {path}")  # Nothing is written that can't be opened.
    write_archive(path, "model", facts, arrays)
    if model.holds_rows:
        progress.warn(f"{path} lists rows of the data, as a table prior must. Share it only as you would the data.")
    elif model.schema_.thin is not None:
        names = model.schema_.join_names(model.schema_.thin)
        progress.warn(f"{path} shows labels or values that under {MIN_ROWS} rows have, in the columns {names}.")


def load(path: Path, estimators: Mapping[str, type["PriorEstimator"]]) -> tuple["PriorEstimator", bool]:
    """Give the estimator in a file of any format version, and whether its rows are patches."""
    facts, arrays = migrated(*read_archive(path, "model"))
    name = str(facts.get("prior"))
    if name not in estimators:
        raise InputError(
            f"{path} is damaged, or its prior, {name!r}, is defined in a module that must be imported first"
        )
    return _restored(estimators[name], facts, arrays, str(path)), bool(facts["patches"])


def stored_options(model: "PriorEstimator") -> Facts:
    """Give the constructor's parameters that a file keeps, as JSON."""
    options = {name: value for name, value in model.get_params(deep=False).items() if name not in _LOCAL_OPTIONS}
    if not isinstance(options["random_state"], Integral):
        options["random_state"] = None
    if isinstance(options.get("visible"), dict):
        options["visible"] = {str(name): np.asarray(kind).tolist() for name, kind in options["visible"].items()}
    return {name: np.asarray(value).tolist() for name, value in options.items()}


def _schema_facts(schema: Schema) -> Facts:
    n_categories = schema.kinds.n_categories.tolist()
    return {
        "states": n_categories if len(set(n_categories)) > 1 else n_categories[0],
        "row_shape": list(schema.shape),
        "columns": schema.names,
        "categories": list(schema.categories.items()),
        "conventions": schema.conventions.to_facts(),
    }


def _schema_arrays(schema: Schema) -> dict[str, Array]:
    arrays = storage.to_arrays({"ordered": schema.ordered, "empty": schema.empty}, "columns")
    arrays |= storage.to_arrays(schema.relations, "relations")
    if schema.bounds is not None:
        arrays["columns.bounds"] = schema.bounds.to_matrix()
    return arrays


def _read_schema(facts: Facts, arrays: dict[str, Array]) -> Schema:
    kinds = ColumnKinds(np.broadcast_to(facts["states"], math.prod(facts["row_shape"])))
    categories = dict(facts["categories"])
    by_column = under("columns", arrays)
    has_wrong_width = any(array.shape[-1:] != (len(kinds),) for array in by_column.values())
    if has_wrong_width or any(len(labels) != kinds.n_categories[column] for column, labels in categories.items()):
        raise ValueError("its columns' kinds don't match")
    relations = storage.from_arrays(list[Relations], arrays, name="relations")
    if not all(np.isin(system.columns, np.arange(len(kinds))).all() for system in relations):
        raise ValueError("its exact relations don't match its columns")
    return Schema(
        shape=tuple(facts["row_shape"]),
        kinds=kinds,
        names=facts["columns"],
        categories=categories,
        ordered=by_column.get("ordered"),
        bounds=Bounds.from_matrix(by_column["bounds"]) if "bounds" in by_column else None,
        empty=by_column.get("empty"),
        conventions=Conventions.from_facts(facts["conventions"]),
        relations=relations,
    )


def _read_outlier_bounds(arrays: dict[str, Array], kinds: ColumnKinds) -> OutlierBounds | None:
    if not under("fences", arrays):
        return None
    outlier_bounds = storage.from_arrays(OutlierBounds, arrays, name="fences")
    if {outlier_bounds.low.shape, outlier_bounds.high.shape, outlier_bounds.width.shape} != {
        (np.sum(kinds.is_continuous),)
    }:
        raise ValueError("its outlier bounds don't match its columns")
    return outlier_bounds


def _restored(estimator: type["PriorEstimator"], facts: Facts, arrays: dict[str, Array], what: str) -> "PriorEstimator":
    try:
        return _read_model(estimator, facts, arrays)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{what} is damaged: {error}") from None


def _read_model(estimator: type["PriorEstimator"], facts: Facts, arrays: dict[str, Array]) -> "PriorEstimator":
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise ValueError("it holds numbers that aren't finite")
    schema = _read_schema(facts, arrays)
    options: Facts = {
        name: tuple(value) if isinstance(value, list) else value for name, value in facts["options"].items()
    }
    noise = stored.from_facts(facts["noise"])
    model = estimator(noise=noise, **options)

    prior = recoded.from_arrays(model.prior_type, arrays, schema.kinds)
    channel = None if noise is None else labelled.by_position(noise, schema.names)
    stack = Stack.from_arrays(under("pool", arrays), schema.kinds) if under("pool", arrays) else None
    model.adopt(prior, schema, int(facts["seed"]), channel, _read_outlier_bounds(arrays, schema.kinds), stack)
    if under("sampler", arrays):
        model.sampler_ = storage.from_arrays(SequentialSampler, arrays, schema.kinds, "sampler")
    if under("safeguards", arrays):
        model.safeguards_ = Safeguards.from_arrays(under("safeguards", arrays), schema.kinds)
    model.denoised_ = bool(facts["denoised"])
    model.needs_noise_ = bool(facts["needs_noise"])
    if facts.get("history"):
        model.history_ = [Check(*entry) for entry in facts["history"]]
    return model
