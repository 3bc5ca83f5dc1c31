"""Quantum counts, from JSON files and dictionaries, and distributions whose keys are spelt as theirs were."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np

from debolt.io.files.text import read_text
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.messages import join_names, option

# Far more qubits than any device has. It stops one huge key from filling the memory.
_MAX_BITS = 2**16
# Shots are summed as floats, which hold whole numbers exactly up to here.
_MAX_SHOTS = 2**53
# Python converts no more than 4,300 decimal digits to an integer.
_DECIMAL_KEY = re.compile(r"0|[1-9][0-9]{0,3999}")
_PREFIXED_KEYS = {"x": re.compile(r"0[xX][0-9a-fA-F]+"), "b": re.compile(r"0[bB][01]+")}
_BASES = {"b": 2, "d": 10, "x": 16}

# A JSON object is read as a tuple of its entries, so that a key that comes twice isn't lost.
Pairs = tuple[tuple[object, object], ...]
# The keys are all strings or all integers, as those of the counts were.
Distribution = dict[Any, float]


@dataclass(frozen=True)
class Numerals:
    """How keys that are numbers are spelt.

    Attributes
    ----------
    code : str
        Python's format code for their base: ``b``, ``d`` or ``x``.
    prefix : str
        What stands before the digits, such as ``0x``.
    width : int
        The number of digits that zeros pad them to.
    upper_case : bool
        Whether hexadecimal digits are capitals.
    as_text : bool
        Whether the keys are strings rather than integers.
    """

    code: str
    prefix: str = ""
    width: int = 1
    upper_case: bool = False
    as_text: bool = True

    def number(self, key: object) -> int:
        """Return the number that a key stands for."""
        if isinstance(key, Integral):
            return int(key)
        return int(str(key), _BASES[self.code])

    def key(self, number: int) -> str | int:
        """Return the key that stands for a number."""
        if not self.as_text:
            return number
        digits = format(number, f"0{self.width}{self.code}")
        if self.upper_case:
            digits = digits.upper()
        return self.prefix + digits


@dataclass(frozen=True)
class Spelling:
    """How the keys of counts are spelt.

    Attributes
    ----------
    registers : tuple of int
        The lengths of the groups of bits that spaces separate.
    left : bool
        Whether bit 0 is the first character, or a number's highest bit.
    numerals : Numerals or None
        Set if the keys are numbers rather than bit strings of one length.
    """

    registers: tuple[int, ...]
    left: bool = False
    numerals: Numerals | None = None


@dataclass(frozen=True)
class Counts:
    """Distinct bit strings, and how often each was measured.

    Attributes
    ----------
    strings : array of shape (n_distinct, n_bits)
        Column i is classical bit i.
    shots : array of shape (n_distinct,)
    spelling : Spelling
    """

    strings: Array
    shots: Array
    spelling: Spelling


def read_counts(path: Path, circuit: str | None = None) -> tuple[object, int | None]:
    """Read one circuit's unchecked (key, shots) pairs for `counts_of`, and its number of bits if the file gives that.

    `circuit` is a name or, failing that, a number from 1. A file of several circuits needs it.
    """
    circuits = _read_circuits(path)
    names = list(circuits)
    numbers = _numbers_from_one(len(circuits))
    if circuit in circuits:
        return circuits[circuit]
    if circuit in numbers:
        return circuits[names[numbers.index(circuit)]]
    if circuit is None and len(circuits) == 1:
        return circuits[names[0]]
    raise InputError(f"{path} has the circuits {join_names(names)}: pick one, as in {path.name}:{names[0]}")


def circuit_names(path: Path) -> list[str]:
    """Return the names of a file's circuits, or their numbers from 1 if they have no distinct names."""
    return list(_read_circuits(path))


def counts_of(pairs: object, path: str, left: bool = False, bits: int | None = None) -> Counts:
    """Check and total a tuple of (key, shots).

    Keys that are numbers have `bits` bits, or else as many as the largest needs. `path` names the data in messages.
    """
    if not isinstance(pairs, tuple) or not pairs:
        raise InputError(f'{path} should hold one object of bit strings and counts, such as {{"011": 95, "111": 5}}')
    keys = [key for key, _ in pairs]
    numerals = _numerals_of(keys, path)
    if numerals is None:
        spaced_strings = keys
    elif left and numerals.code == "x":
        raise InputError(
            f"{path} has hexadecimal keys, whose lowest bit is bit 0: leave out {option('bit_order', 'left')}"
        )
    else:
        spaced_strings = _padded_strings(keys, numerals, bits, path)

    registers = tuple(len(register) for register in spaced_strings[0].split())
    totals: Counter[str] = Counter()
    for spaced_string, (key, count) in zip(spaced_strings, pairs, strict=True):
        string = "".join(spaced_string.split())
        if not string or set(string) - {"0", "1"}:
            raise InputError(f"{path}: {key!r} isn't a string of 0s and 1s")
        if len(string) != sum(registers):
            raise InputError(f"{path}: {key!r} has {len(string)} bits, but {keys[0]!r} has {sum(registers)}")
        if left:
            string = string[::-1]
        totals[string] += _shots(count, key, path)

    measured = sorted(string for string, shots in totals.items() if shots)
    if not measured:
        raise InputError(f"{path} has no shots")
    strings = np.array([np.frombuffer(string[::-1].encode(), np.uint8) - ord("0") for string in measured])
    shots = np.array([totals[string] for string in measured])
    return Counts(strings, shots, Spelling(registers, left, numerals))


def by_string(strings: Array, values: Array, spelling: Spelling) -> Distribution:
    """Return counts or probabilities under keys of this spelling, with the largest first."""
    characters = strings.astype(np.uint8) + ord("0")
    if not spelling.left:
        characters = characters[:, ::-1]
    register_starts = np.cumsum(spelling.registers[:-1], dtype=int)
    characters = np.insert(characters, register_starts, ord(" "), axis=1)

    distribution: Distribution = {}
    for row in np.argsort(-values.astype(np.float64), kind="stable"):
        key: str | int = characters[row].tobytes().decode()
        if spelling.numerals is not None:
            key = spelling.numerals.key(int(str(key), 2))
        distribution[key] = values[row].item()
    return distribution


def write_distribution(path: Path, distribution: Distribution) -> None:
    """Write one JSON object of keys and their counts or probabilities."""
    _write_json(path, distribution)


def write_distributions(path: Path, distributions: Mapping[str, Distribution]) -> None:
    """Write several circuits' distributions: as a list if they are only numbered, and otherwise by name."""
    if list(distributions) == _numbers_from_one(len(distributions)):
        _write_json(path, list(distributions.values()))
    else:
        _write_json(path, distributions)


def _read_circuits(path: Path) -> dict[str, tuple[object, int | None]]:
    """Return each circuit's counts and number of bits, by its name."""
    content = _read_json(path, object_pairs_hook=tuple)
    results = _entry(content, "results")
    circuits: list[tuple[object, int | None]]
    if _are_objects(results):  # Qiskit's Result.to_dict()
        names = [_entry(result, "header", "name") for result in results]
        circuits = [_circuit_of_result(result) for result in results]
    else:
        names, members = _members(content)
        circuits = [(_unwrapped(member), None) for member in members]

    distinct_names = {name for name in names if isinstance(name, str) and name}
    if len(distinct_names) < len(circuits):
        return dict(zip(_numbers_from_one(len(circuits)), circuits, strict=True))
    return dict(zip(map(str, names), circuits, strict=True))


def _circuit_of_result(result: Pairs) -> tuple[object, int | None]:
    counts = _entry(result, "data", "counts")
    bits = _entry(result, "header", "memory_slots")
    if isinstance(bits, int) and bits > 0:
        return counts, bits
    return counts, None


def _members(content: object) -> tuple[list[object], Sequence[object]]:
    """Split a list of objects, or an object of objects, into names and members. All else is one circuit."""
    content = _unwrapped(content)
    if _are_objects(content):
        return [], content
    if isinstance(content, tuple):
        members = [member for _, member in content]
        if _are_objects(members):
            return [name for name, _ in content], members
    return [], [content]


def _unwrapped(content: object) -> object:
    """Return what is inside any objects of one entry, such as {"counts": …}, and lists of one."""
    while isinstance(content, list | tuple) and len(content) == 1:
        inner = content[0]
        if isinstance(content, tuple):
            _, inner = inner
        if not isinstance(inner, list | tuple):
            break
        content = inner
    return content


def _are_objects(content: object) -> TypeGuard[list[Pairs]]:
    return isinstance(content, list) and bool(content) and all(isinstance(member, tuple) for member in content)


def _entry(content: object, *names: str) -> object:
    """Follow these names down through JSON objects. Return None if one is absent."""
    for name in names:
        if not isinstance(content, tuple):
            return None
        content = dict(content).get(name)
    return content


def _numbers_from_one(count: int) -> list[str]:
    return [str(number) for number in range(1, count + 1)]


def _numerals_of(keys: list[object], path: str) -> Numerals | None:
    """Return how the keys spell numbers, or None if they are to be read as bit strings."""
    if all(_is_natural_number(key) for key in keys):
        return Numerals("d", as_text=False)
    texts = [key for key in keys if isinstance(key, str)]
    if len(texts) < len(keys):
        raise InputError(f"{path} should have keys that are all bit strings, or all integers from 0")

    for code, pattern in _PREFIXED_KEYS.items():
        if all(pattern.fullmatch(text) for text in texts):
            return _prefixed_numerals(texts, code)

    if not all(_DECIMAL_KEY.fullmatch(text) for text in texts):
        return None
    digits = set("".join(texts))
    lengths = {len(text) for text in texts}
    if len(lengths) == 1 and digits <= set("012"):  # Bit strings, or a qutrit's outcomes, which are refused.
        return None
    if digits <= set("01"):
        return Numerals("b")
    return Numerals("d")


def _prefixed_numerals(keys: list[str], code: str) -> Numerals:
    all_digits = [key[2:] for key in keys]
    padded_lengths = [len(digits) for digits in all_digits if digits.startswith("0")]
    upper_case = any(digits != digits.lower() for digits in all_digits)
    return Numerals(code, prefix=keys[0][:2], width=min(padded_lengths, default=1), upper_case=upper_case)


def _is_natural_number(key: object) -> bool:
    return isinstance(key, Integral) and not isinstance(key, bool) and int(key) >= 0


def _padded_strings(keys: list[object], numerals: Numerals, bits: int | None, path: str) -> list[str]:
    """Spell keys that are numbers as bit strings of one length."""
    numbers = [numerals.number(key) for key in keys]
    needed_bits = max(max(numbers).bit_length(), 1)
    if numerals.code == "b":
        needed_bits = max(needed_bits, numerals.width)
    max_bits = min(bits or _MAX_BITS, _MAX_BITS)
    if max(needed_bits, bits or 0) > max_bits:
        raise InputError(f"{path} has a key of {needed_bits} bits, and the most there can be is {max_bits}")
    bits = bits or needed_bits
    if not numerals.prefix:  # Nothing in the keys says what they are.
        base = {"b": "binary", "d": "decimal"}[numerals.code]
        progress.note(f"The keys of {path} are read as {base} numbers of {bits} bits.")
    return [format(number, f"0{bits}b") for number in numbers]


def _shots(count: object, key: object, path: str) -> int:
    problem = f"{path}: the count of {key!r} is {count!r}, and should be a whole number of shots"
    if not isinstance(count, Real) or isinstance(count, bool) or count < 0 or not count < _MAX_SHOTS:
        raise InputError(problem)
    if count % 1:
        raise InputError(f"{problem}. Multiply probabilities by the number of shots, and round them.")
    return int(float(count))


def _write_json(path: Path, content: object) -> None:
    path.write_text(json.dumps(content, indent=0) + "\n")


def read_calibration(path: Path, qubits: list[int] | None, bits: int) -> tuple[Array, Array]:
    """Read P(0→1) and P(1→0) for each classical bit, from mthree's cals[qubit][measured][prepared]."""
    matrices = _read_json(path)
    if isinstance(matrices, dict):
        matrices = matrices.get("cals")
    if not isinstance(matrices, list):
        raise InputError(f'{path} isn\'t an mthree calibration: it has no "cals" list')
    if qubits is None:
        if len(matrices) != bits:
            raise InputError(
                f"{path} has {len(matrices)} qubits: say which one each of the {bits} bits measured, "
                f"with {option('qubits')}"
            )
        qubits = list(range(bits))
    if len(qubits) != bits:
        raise InputError(f"{option('qubits')} names {len(qubits)} qubits, but the data has {bits} bits")
    confusion = np.array([_confusion_matrix(matrices, qubit, path) for qubit in qubits])
    return confusion[:, 1, 0], confusion[:, 0, 1]


def _confusion_matrix(matrices: list[object], qubit: int, path: Path) -> Array:
    if not 0 <= qubit < len(matrices) or matrices[qubit] is None:
        raise InputError(f"{path} has no calibration for qubit {qubit}")
    try:
        matrix = np.array(matrices[qubit], np.float64).reshape(2, 2)
    except (TypeError, ValueError):
        raise InputError(f"{path}: qubit {qubit}'s calibration isn't a 2×2 matrix") from None
    if not np.allclose(matrix.sum(axis=0), 1, atol=1e-3):
        raise InputError(f"{path}: the columns of qubit {qubit}'s matrix, [measured][prepared], don't sum to 1")
    return matrix


def _read_json(path: Path, object_pairs_hook: type[tuple] | None = None) -> object:
    text, _ = read_text(path)
    try:
        return json.loads(text, object_pairs_hook=object_pairs_hook)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: this isn't JSON ({error.msg})") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be counts or a calibration") from None
