"""Counts in every spelling of their keys, files of several circuits, and archives of several arrays."""

import json
from pathlib import Path

import numpy as np
import pytest

from debolt.io.files import numpy_files
from debolt.io.files.counts import by_string, circuit_names, counts_of, read_counts, write_distributions
from debolt.io.files.names import split_name
from debolt.runtime.errors import InputError

SPELLINGS = {
    "padded": "{:06b}".format,
    "registers": lambda number: f"{number >> 4:02b} {number & 15:04b}",
    "unpadded": "{:b}".format,
    "prefixed binary": bin,
    "hexadecimal": hex,
    "padded capitals": "0x{:02X}".format,
    "decimal text": str,
    "integers": int,
    "numpy integers": np.uint8,
}
BELL = {"00": 47, "11": 53}
GROUND = {"00": 90, "01": 10}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_keys_give_their_bits_and_come_back_as_they_came(spell):
    numbers = [0, 1, 6, 11, 43, 63]
    shots = {spell(number): 10 + number for number in numbers}
    counts = counts_of(tuple(shots.items()), "counts")
    assert (counts.strings @ 2 ** np.arange(6)).tolist() == numbers
    assert by_string(counts.strings, counts.shots, counts.spelling) == shots
    unseen = np.array([[0, 0, 1, 1, 0, 0]])
    assert by_string(unseen, np.ones(1), counts.spelling) == {spell(12): 1}


def test_numbers_take_the_given_width_in_either_bit_order():
    pairs = ((1, 5), (2, 7))
    assert counts_of(pairs, "counts", bits=3).strings.tolist() == [[1, 0, 0], [0, 1, 0]]
    counts = counts_of(pairs, "counts", left=True, bits=3)
    assert counts.strings.tolist() == [[0, 1, 0], [0, 0, 1]]
    assert by_string(counts.strings, counts.shots, counts.spelling) == {2: 7, 1: 5}
    assert counts_of(((0, 5),), "counts").strings.tolist() == [[0]]


def test_integer_keys_wider_than_a_machine_word_keep_every_bit():
    shots = {2**100 + 1: 3, 0: 2}
    counts = counts_of(tuple(shots.items()), "counts")
    assert np.flatnonzero(counts.strings[1]).tolist() == [0, 100]
    assert by_string(counts.strings, counts.shots, counts.spelling) == shots


@pytest.mark.parametrize(
    ("shots", "message"),
    [
        ({"01": 1, "1": 2}, "has 1 bits"),
        ({"12": 1, "10": 2}, "isn't a string of 0s and 1s"),
        ({"01": 1, 2: 2}, "all bit strings, or all integers"),
        ({-1: 1}, "integers from 0"),
        ({True: 1}, "integers from 0"),
        ({8: 1}, "a key of 4 bits"),
        ({0: 0.25, 3: 0.75}, "Multiply probabilities"),
    ],
)
def test_keys_and_counts_with_no_one_meaning_are_refused(shots, message):
    with pytest.raises(InputError, match=message):
        counts_of(tuple(shots.items()), "counts", bits=3)


def qiskit_result(*names):
    results = []
    for name, counts in zip(names, (BELL, GROUND), strict=True):
        results.append({"data": {"counts": counts}, "header": {"name": name, "memory_slots": 2}})
    return {"backend_name": "simulator", "results": results}


@pytest.mark.parametrize(
    ("content", "names", "written"),
    [
        ([BELL, GROUND], ["1", "2"], [BELL, GROUND]),
        ({"counts": [BELL, GROUND]}, ["1", "2"], [BELL, GROUND]),
        ([{"counts": BELL}, {"counts": GROUND}], ["1", "2"], [BELL, GROUND]),
        ({"bell": BELL, "ground": GROUND}, ["bell", "ground"], {"bell": BELL, "ground": GROUND}),
        (qiskit_result("bell", "t:0"), ["bell", "t:0"], {"bell": BELL, "t:0": GROUND}),
        (qiskit_result("same", "same"), ["1", "2"], [BELL, GROUND]),
    ],
)
def test_each_circuit_is_found_by_its_name_or_number(tmp_path, content, names, written):
    path = tmp_path / "in.json"
    path.write_text(json.dumps(content))
    assert circuit_names(path) == names
    assert dict(read_counts(path, "2")[0]) == GROUND
    for circuit in (None, "0", "absent"):
        with pytest.raises(InputError, match=f"pick one, as in in.json:{names[0]}"):
            read_counts(path, circuit)

    circuits = {name: dict(read_counts(*split_name(f"{path}:{name}"))[0]) for name in names}
    write_distributions(tmp_path / "out.json", circuits)
    assert json.loads((tmp_path / "out.json").read_text()) == written


def test_only_files_that_have_parts_are_split_at_a_colon():
    assert split_name("C:/runs/sky.fits.gz:EVENTS") == (Path("C:/runs/sky.fits.gz"), "EVENTS")
    assert split_name("12:30.csv") == (Path("12:30.csv"), None)


def test_an_archive_keeps_its_other_arrays(tmp_path):
    others = {"labels": np.array(["a", "b"]), "settings": np.array({"seed": 1}, dtype=object)}
    np.savez(tmp_path / "in.npz", labels=others["labels"], train=np.zeros(2), settings=others["settings"])
    numpy_files.replace_array(tmp_path / "out.npz", np.ones(2), tmp_path / "in.npz", "train")
    with np.load(tmp_path / "out.npz", allow_pickle=True) as archive:
        assert archive.files == ["labels", "train", "settings"]
        assert archive["train"].tolist() == [1, 1]
        for name, values in others.items():
            assert archive[name].tolist() == values.tolist()


def test_an_archive_s_only_array_keeps_its_name(tmp_path):
    np.savez(tmp_path / "in.npz", spectra=np.zeros(2))
    numpy_files.replace_array(tmp_path / "out.npz", np.ones(2), tmp_path / "in.npz", None)
    with np.load(tmp_path / "out.npz") as archive:
        assert archive["spectra"].tolist() == [1, 1]
