"""Quantum counts, and readout calibrations, as JSON."""

import json
from collections import Counter
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from debolt.arrays import Array
from debolt.errors import InputError
from debolt.files.sheets import read_utf8


@dataclass(frozen=True)
class Counts:
    """strings: (distinct, bits), where column i is classical bit i, the last character but i.

    shots: (distinct,). registers: the lengths of the groups that spaces cut a string into.
    """

    strings: Array
    shots: Array
    registers: tuple[int, ...]


def read_counts(path: Path) -> Counts:
    pairs = _read_json(path, object_pairs_hook=tuple)
    while isinstance(pairs, list | tuple) and len(pairs) == 1 and isinstance(inner := _wrapped(pairs), tuple):
        pairs = inner
    return counts_of(pairs, str(path))


def counts_of(pairs: Any, path: str) -> Counts:
    """From a tuple of (string, shots)."""
    if not isinstance(pairs, tuple) or not pairs or not all(isinstance(key, str) for key, _ in pairs):
        raise InputError(f'{path} should hold one object of bit strings and counts, such as {{"011": 95, "111": 5}}')
    registers = tuple(map(len, pairs[0][0].split()))
    totals: Counter[str] = Counter()
    for key, count in pairs:
        bits = "".join(key.split())
        if not bits or set(bits) - {"0", "1"}:
            hint = " Hexadecimal keys don't say how many bits there are: save get_counts()." * key.startswith("0x")
            raise InputError(f"{path}: {key!r} isn't a string of 0s and 1s.{hint}")
        if len(bits) != sum(registers):
            raise InputError(f"{path}: {key!r} has {len(bits)} bits, but {pairs[0][0]!r} has {sum(registers)}")
        if not isinstance(count, Real) or isinstance(count, bool) or not 0 <= float(count) < 2**53 or count % 1:
            raise InputError(f"{path}: the count of {key!r} is {count!r}, and should be a whole number of shots")
        totals[bits] += int(float(count))
    seen = sorted(+totals)
    if not seen:
        raise InputError(f"{path} has no shots")
    strings = np.array([np.frombuffer(bits.encode(), np.uint8)[::-1] - ord("0") for bits in seen])
    return Counts(strings, np.array([totals[bits] for bits in seen]), registers)


def write_distribution(path: Path, distribution: dict[str, float]) -> None:
    path.write_text(json.dumps(distribution, indent=0) + "\n")


def by_string(strings: Array, values: Array, registers: tuple[int, ...]) -> dict[str, float]:
    """Counts or probabilities, the largest first."""
    cuts = np.cumsum(registers[:-1], dtype=int)
    keys = (
        " ".join(part.tobytes().decode() for part in np.split(row[::-1] + ord("0"), cuts))
        for row in strings.astype(np.uint8)
    )
    return dict(sorted(zip(keys, values.tolist(), strict=True), key=lambda pair: -pair[1]))


def read_calibration(path: Path, qubits: list[int] | None, bits: int) -> tuple[Array, Array]:
    """P(0→1) and P(1→0) for each classical bit, from mthree's cals[qubit][measured][prepared]."""
    content = _read_json(path)
    matrices = content.get("cals") if isinstance(content, dict) else content
    if not isinstance(matrices, list):
        raise InputError(f'{path} isn\'t an mthree calibration: it has no "cals" list')
    if qubits is None and len(matrices) != bits:
        raise InputError(
            f"{path} has {len(matrices)} qubits: say which one each of the {bits} bits measured, with --qubits"
        )
    qubits = list(range(bits)) if qubits is None else qubits
    if len(qubits) != bits:
        raise InputError(f"--qubits names {len(qubits)} qubits, but the data has {bits} bits")
    rates = []
    for qubit in qubits:
        if not 0 <= qubit < len(matrices) or matrices[qubit] is None:
            raise InputError(f"{path} has no calibration for qubit {qubit}")
        try:
            matrix = np.array(matrices[qubit], np.float64).reshape(2, 2)
        except (TypeError, ValueError):
            raise InputError(f"{path}: qubit {qubit}'s calibration isn't a 2×2 matrix") from None
        if not np.allclose(matrix.sum(axis=0), 1, atol=1e-3):
            raise InputError(f"{path}: the columns of qubit {qubit}'s matrix, [measured][prepared], don't sum to 1")
        rates.append((matrix[1, 0], matrix[0, 1]))
    return np.array(rates)[:, 0], np.array(rates)[:, 1]


def _wrapped(outer: Any) -> Any:
    """What a list of one, or {"counts": …}, holds."""
    return outer[0] if isinstance(outer, list) else outer[0][1]


def _read_json(path: Path, **options: Any) -> Any:
    try:
        return json.loads(read_utf8(path).removeprefix("\ufeff"), **options)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: this isn't JSON ({error.msg})") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be counts or a calibration") from None
