"""Alignments as FASTA, A2M, A3M and Stockholm: what is modelled, what passes through, and conversions."""

import gzip
import itertools
import re

import numpy as np
import pytest

from debolt.io.alignments import formats
from debolt.io.tables import fasta
from debolt.io.tables.column import Reading
from debolt.runtime import progress
from debolt.runtime.errors import InputError

A2M = ">one first\nm.ACk.D-E.\n>two\n..A-..DWEy\n>three third one\nmsGCrtDWE.\n"
A3M = ">one first\nmACkD-E\n>two\nA-DWEy\n>three third one\nmsGCrtDWE\n"
STOCKHOLM = """\
# STOCKHOLM 1.0
#=GS one DE first
#=GS three DE third one
one     m.ACk.D-E.
two     ..A-..DWEy
three   msGCrtDWE.
#=GC RF ..xx..xxx.
//
"""
TEXTS = {".a2m": A2M, ".a3m": A3M, ".sto": STOCKHOLM, ".fasta": A2M}
SITES = ["ACD-E", "A-DWE", "GCDWE"]

# It has two blocks and dots for gaps, and only its reference line says that the third column is an insert.
ANNOTATED = """\
# STOCKHOLM 1.0
#=GF ID  example
# A comment

AC           ACK.
#=GR AC SS   HH..
two/3-8      AC.D\t
#=GC RF      xx.x

AC           WE
#=GR AC SS   EE
two/3-8      wE
#=GC RF      xx
//
"""


def read(folder, name, text):
    content = text.encode()
    if name.endswith(".gz"):
        content = gzip.compress(content)
    (folder / name).write_bytes(content)
    return fasta.FastaTable(folder / name, Reading())


def labels_of(table):
    return np.column_stack([table.labels(column) for column in range(len(table.names))])


def sites_of(table):
    return ["".join(row) for row in labels_of(table)]


def written(table, path, *versions):
    tables = [np.array([list(row) for row in rows], object) for rows in versions]
    table.write_tables(path, list(range(len(table.names))), tables)
    if path.suffix == ".gz":
        return gzip.decompress(path.read_bytes()).decode()
    return path.read_bytes().decode()


@pytest.mark.parametrize(("source", "target"), list(itertools.product(TEXTS, TEXTS)))
def test_only_match_columns_change_in_every_pair_of_formats(tmp_path, source, target):
    table = read(tmp_path, f"in{source}.gz", TEXTS[source])
    assert sites_of(table) == SITES
    text = written(table, tmp_path / f"out{target}.gz", ["ACDWE", *SITES[1:]])
    assert text == TEXTS[target].replace("D-E", "DWE")


def test_padding_keeps_each_insert_between_its_match_columns(tmp_path):
    generator = np.random.default_rng(0)
    for _ in range(30):
        sequences = []
        for _ in range(4):
            characters = [*generator.choice(list("AC-"), 3), *generator.choice(list("gt"), generator.integers(5))]
            sequences.append("".join(generator.permutation(characters)))
        table = read(tmp_path, "in.a3m", "".join(f">s\n{sequence}\n" for sequence in sequences))
        padded = written(table, tmp_path / "out.a2m", sites_of(table)).split()[1::2]
        assert [sequence.replace(".", "") for sequence in padded] == sequences
        assert len({re.sub("[gt]", ".", re.sub("[AC]", "-", sequence)) for sequence in padded}) == 1


def test_a_stockholm_file_keeps_every_other_character(tmp_path):
    original = ANNOTATED.replace("\n", "\r\n")
    table = read(tmp_path, "in.sto", original)
    assert sites_of(table) == ["AC-WE", "ACDWE"]
    text = written(table, tmp_path / "out.stk", ["GCDWE", "ACDY-"])
    assert text == original.replace("ACK.", "GCKD").replace("wE", "y.")
    assert written(table, tmp_path / "out.a3m", sites_of(table)).split() == [">AC", "ACk-WE", ">two/3-8", "ACDWE"]


@pytest.mark.parametrize(
    ("sequences", "sites"),
    [
        (["acGT", "acGA"], ["ACGT", "ACGA"]),  # masked repeats
        (["ac-t", "acga"], ["AC-T", "ACGA"]),
        (["A.GT", "AC.T"], ["A-GT", "AC-T"]),
        (["AccG", "AT"], ["AG", "AT"]),  # A3M under another name
    ],
)
def test_fasta_has_inserts_only_where_it_can_be_nothing_but_a2m_or_a3m(tmp_path, sequences, sites):
    original = "; a comment\n" + "".join(f">s \n{sequence}\n" for sequence in sequences)
    table = read(tmp_path, "in.fa", original)
    assert sites_of(table) == sites
    assert written(table, tmp_path / "out.fasta", sites) == original


def test_new_letters_take_the_file_s_case_and_missing_ones_stay(tmp_path):
    table = read(tmp_path, "in.fa", ">a\nac-Tn\n>b\nacgtn\n")
    assert written(table, tmp_path / "out.fa", [[*"GCGA", None], [*"ACGT", np.nan]]) == ">a\ngcgAn\n>b\nacgtn\n"


def test_asparagine_is_not_missing_in_an_alignment_that_is_mostly_gaps(tmp_path):
    assert "N" in read(tmp_path, "in.a3m", ">a\nNLKW" + "-" * 96).alphabet


def test_secondary_structure_is_not_taken_for_a_sequence(tmp_path):
    original = "#A3M#\n>ss_pred PSIPRED\nCHH\n>ss_conf\n987\n>query\nMKv-\n"
    table = read(tmp_path, "in.a3m", original)
    assert table.alphabet == ["-", "K", "M"]
    assert written(table, tmp_path / "out.a3m", ["MKK"]) == original.replace("v-", "vK")
    assert "#=GC ss_conf 98.7\n" in written(table, tmp_path / "out.sto", ["MKK"])


def test_draws_are_numbered_in_titles_or_are_alignments_of_their_own(tmp_path):
    table = read(tmp_path, "in.sto", STOCKHOLM)
    assert written(table, tmp_path / "out.sto", SITES, SITES) == 2 * STOCKHOLM
    titles = written(table, tmp_path / "out.a3m", SITES, SITES).splitlines()[::6]
    assert titles == [">one first draw=1", ">one first draw=2"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("new.fa", ">a\nAc-\n>b\nAG-\n"),
        ("new.a2m", ">a\nAC-\n>b\nAG-\n"),
        ("new.a3m", ">a\nAC-\n>b\nAG-\n"),
        ("new.sto", "# STOCKHOLM 1.0\na Ac-\nb AG-\n//\n"),
    ],
)
def test_new_sequences_have_only_match_columns(tmp_path, name, text):
    fasta.write_sequences(tmp_path / name, ["a", "b"], [list("Ac."), list("AG-")])
    assert (tmp_path / name).read_text() == text


def test_what_an_output_cannot_hold_is_noted_or_refused(tmp_path, monkeypatch):
    annotated = read(tmp_path, "in.sto", ANNOTATED)
    twins = read(tmp_path, "in.a3m", ">a 1\nAccccG\n>a 2\nAG\n")
    notes = []
    monkeypatch.setattr(progress, "note", notes.append)
    for name in ("out.sto.gz", "out.a2m", "out.csv"):
        annotated.check_output(tmp_path / name)
    assert [note.split(": ")[1] for note in notes] == [
        "Stockholm annotations, lower case in match columns.",
        "Stockholm annotations, titles, inserts, lower case in match columns.",
    ]
    with pytest.raises(InputError, match="2 sequences are 'a'"):
        twins.check_output(tmp_path / "out.sto")
    monkeypatch.setattr(formats, "MAX_BYTES", 11)
    with pytest.raises(InputError, match="inserts padded"):
        twins.check_output(tmp_path / "out.a2m")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("in.a3m", ">a\nACd\n>b\nAcd\n", "'b' has 1 capitals and dashes"),
        ("in.fa", ">a\nacd\n>b\nac\n", "'b' has 2 letters"),
        ("in.fa", ">a\n", "'a' has 0 letters"),
        ("in.fa", ">a\nAé\n", "line 2: 'é' isn't a letter"),
        ("in.sto", A2M, "isn't a Stockholm file"),
        ("in.sto", 2 * STOCKHOLM, "holds 2 alignments"),
        ("in.sto", STOCKHOLM.removesuffix("//\n"), "cut short"),
        ("in.sto", STOCKHOLM.replace("xxx.", "xxx"), "RF has 9 columns"),
        ("in.sto", STOCKHOLM.replace("DWEy", "DW Ey"), "line 5"),
    ],
)
def test_a_faulty_alignment_is_refused_with_its_cause(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, text)
