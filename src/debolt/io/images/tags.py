"""Directories of tags, which hold the metadata of TIFF files and of Exif blocks.

Values stay as the bytes that were stored. Pillow would re-encode text and guess the types of unknown tags, and tifffile
can't write the nested directories in which cameras put their settings.
"""

import io
import struct
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import BinaryIO, Self

import numpy as np
from PIL.ExifTags import IFD, Base

ASCII = 2
SHORT = 3
LONG = 4
RATIONAL = 5
UNDEFINED = 7
POINTER_TYPES = (13, 18)
PADDING_TAG = 59932

# The struct code of one value, for each of TIFF's types.
_VALUE_CODES = {
    1: "B",
    2: "B",
    3: "H",
    4: "I",
    5: "II",
    6: "b",
    7: "B",
    8: "h",
    9: "i",
    10: "ii",
    11: "f",
    12: "d",
    13: "I",
    16: "Q",
    17: "q",
    18: "Q",
    129: "B",  # UTF-8 text, since Exif 3.0
}
# The directories that each directory may point to. None stands for an image's main directory.
_NESTED: dict[int | None, tuple[int, ...]] = {None: (IFD.Exif, IFD.GPSInfo), IFD.Exif: (IFD.Interop,)}
_CLASSIC_VERSION = 42
_BIGTIFF_VERSION = 43
_LONGEST_HEADER = 16
# These makers' notes count their offsets from their own start.
_MOVABLE_MAKER_NOTES = (b"Nikon\0\2", b"Apple iOS", b"FUJIFILM", b"OLYMPUS\0", b"OM SYSTEM", b"PENTAX \0")
_MAX_ROOM = 2**16  # Cameras keep their notes within this much, since that is all that a JPEG's Exif block can hold.


@dataclass(frozen=True)
class Tag:
    """One tag: its value as stored, or the directory that it points to.

    `offset` is where the value was in its file, and zero if it was beside its code.
    """

    code: int
    type: int
    data: bytes = b""
    nested: "Directory | None" = None
    offset: int = 0


@dataclass(frozen=True)
class Directory:
    """Tags whose values share a byte order, which is "<" or ">". A code may occur twice."""

    tags: tuple[Tag, ...] = ()
    byteorder: str = "<"

    def get(self, code: int) -> Tag | None:
        """Return the first tag with this code, if there is one."""
        return next((tag for tag in self.tags if tag.code == code), None)

    def data(self, code: int) -> bytes:
        """Return a tag's bytes, which are empty if it is absent."""
        tag = self.get(code)
        if tag is None:
            return b""
        return tag.data

    def numbers(self, code: int) -> tuple[float, ...]:
        """Return a tag's values, with a rational as its numerator and denominator."""
        tag = self.get(code)
        if tag is None:
            return ()
        value_format = self.byteorder + _VALUE_CODES[tag.type]
        return sum(struct.iter_unpack(value_format, tag.data), ())

    def only(self, codes: Collection[int]) -> Self:
        """Return a copy with just the tags that have these codes."""
        return replace(self, tags=tuple(tag for tag in self.tags if tag.code in codes))

    def without(self, codes: Collection[int]) -> Self:
        """Return a copy with none of the tags that have these codes."""
        return replace(self, tags=tuple(tag for tag in self.tags if tag.code not in codes))

    def with_tags(self, tags: Collection[Tag]) -> Self:
        """Return a copy in which these tags replace any that have their codes."""
        others = self.without({tag.code for tag in tags})
        return replace(self, tags=(*others.tags, *tags))

    def with_numbers(self, code: int, tag_type: int, *numbers: int) -> Self:
        """Return a copy in which a tag has this one value. A rational takes two numbers."""
        data = struct.pack(self.byteorder + _VALUE_CODES[tag_type], *numbers)
        return self.with_tags([Tag(code, tag_type, data)])

    def in_byteorder(self, byteorder: str) -> Self:
        """Return a copy whose numbers are stored in this byte order."""
        if byteorder == self.byteorder:
            return self
        swapped = []
        for tag in self.tags:
            if tag.nested is not None:
                tag = replace(tag, nested=tag.nested.in_byteorder(byteorder))
            number_size = struct.calcsize("<" + _VALUE_CODES[tag.type][0])
            numbers = np.frombuffer(tag.data, f"u{number_size}")
            swapped.append(replace(tag, data=numbers.byteswap().tobytes()))
        return replace(self, tags=tuple(swapped), byteorder=byteorder)


@dataclass(frozen=True)
class _Dialect:
    """How a file spells its directories. BigTIFF has wider counts and offsets."""

    byteorder: str
    count_code: str = "H"
    offset_code: str = "I"

    @property
    def offset_size(self) -> int:
        return self.size(self.offset_code)

    @property
    def entry_code(self) -> str:
        """An entry has a code, a type, a count, and either a short value or a long one's offset."""
        return f"HH{self.offset_code}{self.offset_size}s"

    def size(self, codes: str) -> int:
        return struct.calcsize(self.byteorder + codes)

    def read(self, file: BinaryIO, codes: str) -> tuple:
        return struct.unpack(self.byteorder + codes, file.read(self.size(codes)))

    def pack(self, codes: str, *values: object) -> bytes:
        return struct.pack(self.byteorder + codes, *values)

    def table_size(self, n_tags: int) -> int:
        """The size of a directory's count and entries, which the next directory's offset follows."""
        return self.size(self.count_code) + n_tags * self.size(self.entry_code)


def read_directories(file: BinaryIO, offsets: Iterable[int]) -> list[Directory]:
    """Read the directories at these offsets of a TIFF file. An offset of zero stands for a page with none."""
    dialect, _ = _read_header(file)
    return [_read_directory(file, dialect, offset) if offset else Directory() for offset in offsets]


def add_to_pages(file: BinaryIO, additions: Sequence[Directory]) -> None:
    """Give the pages of a TIFF file more tags.

    Each enlarged directory is appended to the file and linked in place of the first, so no pixel moves.
    The first page must have a padding tag of `room_for` its additions, whose place the maker's note takes.
    """
    dialect, offset = _read_header(file)
    link_position = dialect.offset_size
    additions = [addition.in_byteorder(dialect.byteorder) for addition in additions]
    maker_note = _anchored_maker_note(additions[0])
    for addition in additions:
        file.seek(offset)
        (n_tags,) = dialect.read(file, dialect.count_code)
        next_link_position = offset + dialect.table_size(n_tags)
        file.seek(next_link_position)
        (next_offset,) = dialect.read(file, dialect.offset_code)
        if addition.tags:
            directory = _read_directory(file, dialect, offset).without([PADDING_TAG]).with_tags(addition.tags)
            end = file.seek(0, io.SEEK_END)
            start = end + end % 2
            file.seek(start)
            file.write(_pack_directory(directory, dialect, start, next_offset, placed=maker_note))
            file.seek(link_position)
            file.write(dialect.pack(dialect.offset_code, start))
            next_link_position = start + dialect.table_size(len(directory.tags))
        link_position = next_link_position
        offset = next_offset
    if maker_note is not None:
        file.seek(maker_note.offset)
        file.write(maker_note.data)


def room_for(directory: Directory) -> int:
    """Return how many bytes at the start of a file must be free, for a maker's note to stay where it was."""
    maker_note = _anchored_maker_note(directory)
    if maker_note is None:
        return 0
    return maker_note.offset + len(maker_note.data)


def unpack_exif(block: bytes) -> Directory:
    """Read the main directory of an Exif block, but not the thumbnail's. Raise ValueError if it is damaged."""
    file = io.BytesIO(block)
    try:
        dialect, offset = _read_header(file)
        return _read_directory(file, dialect, offset)
    except struct.error as error:
        raise ValueError("the Exif block is cut short") from error


def pack_exif(directory: Directory) -> bytes:
    """Build an Exif block, without the prefix that JPEG gives it."""
    dialect = _Dialect(directory.byteorder)
    header_size = 8
    body = b""
    maker_note = _anchored_maker_note(directory)
    if maker_note is not None:
        body = _padded(bytes(maker_note.offset - header_size) + maker_note.data)
    start = header_size + len(body)
    mark = {"<": b"II", ">": b"MM"}[directory.byteorder]
    header = mark + dialect.pack("HI", _CLASSIC_VERSION, start)
    return header + body + _pack_directory(directory, dialect, start, placed=maker_note)


def with_portable_maker_note(directory: Directory) -> tuple[Directory, list[str]]:
    """Drop a maker's note that can neither move nor stay where it is, and name it if so."""
    camera = directory.get(IFD.Exif)
    if camera is None or camera.nested is None or room_for(directory) <= _MAX_ROOM:
        return directory, []
    camera = replace(camera, nested=camera.nested.without([Base.MakerNote]))
    return directory.with_tags([camera]), ["the camera maker's note"]


def _anchored_maker_note(directory: Directory) -> Tag | None:
    """Return the maker's note if it has to stay where it was, as most do: they hold offsets from the file's start."""
    camera = directory.get(IFD.Exif)
    if camera is None or camera.nested is None:
        return None
    note = camera.nested.get(Base.MakerNote)
    if note is None or note.offset < _LONGEST_HEADER or note.data.startswith(_MOVABLE_MAKER_NOTES):
        return None
    return note


def _read_header(file: BinaryIO) -> tuple[_Dialect, int]:
    """Return a file's dialect, and the offset of its first directory."""
    file.seek(0)
    byteorder = {b"II": "<", b"MM": ">"}.get(file.read(2))
    if byteorder is None:
        raise ValueError("the tags have no TIFF header")
    dialect = _Dialect(byteorder)
    if dialect.read(file, "H") == (_BIGTIFF_VERSION,):
        dialect = _Dialect(byteorder, "Q", "Q")
    file.seek(dialect.offset_size)
    (offset,) = dialect.read(file, dialect.offset_code)
    return dialect, offset


def _read_directory(file: BinaryIO, dialect: _Dialect, offset: int, parent: int | None = None) -> Directory:
    """Read a directory and those nested in it. Entries that point outside the file hold nothing, and are skipped."""
    file_size = file.seek(0, io.SEEK_END)
    file.seek(offset)
    (n_tags,) = dialect.read(file, dialect.count_code)
    n_tags = min(n_tags, (file_size - file.tell()) // dialect.size(dialect.entry_code))
    entries = [dialect.read(file, dialect.entry_code) for _ in range(n_tags)]
    tags = []
    for code, tag_type, count, field in entries:
        if tag_type not in _VALUE_CODES:
            continue
        size = count * dialect.size(_VALUE_CODES[tag_type])
        (position,) = struct.unpack(dialect.byteorder + dialect.offset_code, field)
        if code in _NESTED.get(parent, ()):
            if size == 4:  # Even a BigTIFF may give this offset in four bytes.
                (position,) = struct.unpack_from(dialect.byteorder + "I", field)
            if 0 < position <= file_size - dialect.table_size(1):
                tags.append(Tag(code, LONG, nested=_read_directory(file, dialect, position, code)))
        elif size <= len(field):
            tags.append(Tag(code, tag_type, field[:size]))
        elif position + size <= file_size:
            file.seek(position)
            tags.append(Tag(code, tag_type, file.read(size), offset=position))
    return Directory(tuple(tags), dialect.byteorder)


def _pack_directory(
    directory: Directory, dialect: _Dialect, start: int, next_offset: int = 0, placed: Tag | None = None
) -> bytes:
    """Pack a directory and its values, for the position `start`. The value of `placed` is already at its offset."""
    table = dialect.pack(dialect.count_code, len(directory.tags))
    values = b""
    values_start = start + dialect.table_size(len(directory.tags)) + dialect.offset_size
    for tag in sorted(directory.tags, key=lambda tag: tag.code):
        position = values_start + len(values)
        tag_type = tag.type
        count = len(tag.data) // dialect.size(_VALUE_CODES[tag_type])
        field = dialect.pack(dialect.offset_code, position)
        if tag.nested is not None:
            tag_type = {"I": LONG, "Q": POINTER_TYPES[1]}[dialect.offset_code]
            count = 1
            values += _pack_directory(tag.nested, dialect, position, placed=placed)
        elif len(tag.data) <= dialect.offset_size:
            field = tag.data
        elif tag is placed:
            field = dialect.pack(dialect.offset_code, tag.offset)
        else:
            values += _padded(tag.data)
        table += dialect.pack(dialect.entry_code, tag.code, tag_type, count, field)
    return table + dialect.pack(dialect.offset_code, next_offset) + values


def _padded(data: bytes) -> bytes:
    """Make the length even, since values and directories start at even offsets."""
    return data + bytes(len(data) % 2)
