"""Quantum counts, and readout calibrations, as JSON."""

import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from debolt.arrays import Array
from debolt.errors import InputError
from debolt.files.text import read_text

_MOST_BITS = 2**16


@dataclass(frozen=True)
class Spelling:
    """registers: the lengths of the groups that spaces part. left: whether bit 0 is the first character."""

    registers: tuple[int, ...]
    left: bool = False
    hexadecimal: bool = False


@dataclass(frozen=True)
class Counts:
    """strings: (distinct, bits), where column i is classical bit i. shots: (distinct,)."""

    strings: Array
    shots: Array
    spelling: Spelling


def read_counts(path: Path) -> tuple[Any, int | None]:
    """What `counts_of` takes, and the number of bits if the file says. It may be a whole result of Qiskit's."""
    pairs = _read_json(path, object_pairs_hook=tuple)
    with suppress(LookupError, TypeError, ValueError):
        (result,) = dict(pairs)["results"]
        return dict(dict(result)["data"])["counts"], int(dict(dict(result)["header"])["memory_slots"])
    while isinstance(pairs, list | tuple) and len(pairs) == 1 and isinstance(inner := _wrapped(pairs), tuple):
        pairs = inner
    return pairs, None


def counts_of(pairs: Any, path: str, left: bool = False, bits: int | None = None) -> Counts:
    """From a tuple of (string, shots). Hexadecimal keys have `bits`, or else as many as the largest needs."""
    if not isinstance(pairs, tuple) or not pairs or not all(isinstance(key, str) for key, _ in pairs):
        raise InputError(f'{path} should hold one object of bit strings and counts, such as {{"011": 95, "111": 5}}')
    keys = [key for key, _ in pairs]
    if hexadecimal := all(re.fullmatch(r"0[xX][0-9a-fA-F]+", key) for key in keys):
        if left:
            raise InputError(f"{path} has hexadecimal keys, whose lowest bit is bit 0: leave out --bit-order left")
        most = max(int(key, 16).bit_length() for key in keys)
        if most > (bits or most) or (bits or most) > _MOST_BITS:
            raise InputError(f"{path} has a key of {most} bits, and the most there can be is {bits or _MOST_BITS}")
        keys = [format(int(key, 16), f"0{bits or most}b") for key in keys]
    registers = tuple(map(len, keys[0].split()))
    totals: Counter[str] = Counter()
    for key, (_, count) in zip(keys, pairs, strict=True):
        string = "".join(key.split())
        if not string or set(string) - {"0", "1"}:
            raise InputError(f"{path}: {key!r} isn't a string of 0s and 1s")
        if len(string) != sum(registers):
            raise InputError(f"{path}: {key!r} has {len(string)} bits, but {keys[0]!r} has {sum(registers)}")
        if not isinstance(count, Real) or isinstance(count, bool) or not 0 <= count < 2**53 or count % 1:  # type: ignore[operator]
            raise InputError(f"{path}: the count of {key!r} is {count!r}, and should be a whole number of shots")
        totals[string if left else string[::-1]] += int(float(count))
    if not (seen := sorted(+totals, key=lambda string: string[::-1])):
        raise InputError(f"{path} has no shots")
    strings = np.array([np.frombuffer(string.encode(), np.uint8) - ord("0") for string in seen])
    return Counts(strings, np.array([totals[string] for string in seen]), Spelling(registers, left, hexadecimal))


def write_distribution(path: Path, distribution: dict[str, float]) -> None:
    path.write_text(json.dumps(distribution, indent=0) + "\n")


def by_string(strings: Array, values: Array, spelling: Spelling) -> dict[str, float]:
    """Counts or probabilities, the largest first."""
    cuts, letters = np.cumsum(spelling.registers[:-1], dtype=int), strings.astype(np.uint8) + ord("0")
    keys = (
        " ".join(own.tobytes().decode() for own in np.split(row if spelling.left else row[::-1], cuts))
        for row in letters
    )
    keys = (hex(int(key, 2)) if spelling.hexadecimal else key for key in keys)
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
        return json.loads(read_text(path)[0], **options)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: this isn't JSON ({error.msg})") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be counts or a calibration") from None
