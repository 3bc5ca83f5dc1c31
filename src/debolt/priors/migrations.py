"""Bringing the facts and arrays of an earlier format version up to today's, one version at a time."""

from typing import Any

from debolt.core.conventions import Conventions
from debolt.runtime.arrays import Array

Facts = dict[str, Any]  # JSON


def migrated(facts: Facts, arrays: dict[str, Array]) -> tuple[Facts, dict[str, Array]]:
    """Give a model file's content as today's version has it."""
    for version, step in ((1, _from_version_1), (2, _from_version_2)):
        if facts["format_version"] <= version:
            facts, arrays = step(facts, arrays)
    return facts, arrays


def _from_version_1(facts: Facts, arrays: dict[str, Array]) -> tuple[Facts, dict[str, Array]]:
    """Version 1 had rows of one kind, and so no names for kinds."""
    is_binary = facts.get("binary")
    if facts.get("prior") == "boltzmann":
        new_names = {"landmark_means": "centroids.means", "landmark_shares": "centroids.weights"}
    else:
        family = "bits" if is_binary else "reals"
        new_names = {name: f"{family}.{name}" for name in arrays} | {"shares": "weights"}
    renamed = {new_names.get(name, name): array for name, array in arrays.items()}
    return facts | {"states": 2 if is_binary else 0, "categories": []}, renamed


def _from_version_2(facts: Facts, arrays: dict[str, Array]) -> tuple[Facts, dict[str, Array]]:
    """Version 2 had other words for the kinds, and kept nothing of how the data was written."""
    new_words = {"bits": "binary", "categories": "categorical", "reals": "continuous"}
    renamed = {}
    for name, array in arrays.items():
        words = [new_words.get(word, word) for word in name.split(".")]
        renamed[".".join(words)] = array
    return facts | {"conventions": Conventions().to_facts(), "denoised": False}, renamed
