"""What an image file says besides its pixels, in a form that passes from one format to another."""

import re
import struct
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Self

from PIL.ExifTags import Base

from debolt.io.images import tags
from debolt.io.images.tags import Directory

EXIF_PREFIX = b"Exif\0\0"
RESOLUTION_TAGS = (Base.XResolution, Base.YResolution, Base.ResolutionUnit)

# These tags say how the input's pixels were stored, so they would be untrue of the output's. All others are carried.
STORAGE_TAGS = frozenset(
    {
        *(254, 255),  # the kind of subfile
        *(256, 257, 258, 277, 284, 338, 339, 32995, 32996, 32997),  # size, depth and samples
        *(262, 320, 340, 341, 346, 529, 530, 532),  # colour model, palette and extremes
        *(259, 266, 292, 293, 317, 347, 400, 50674, *range(512, 522)),  # compression
        *(273, 278, 279, 288, 289, 322, 323, 324, 325, 330, 32998),  # strips, tiles and levels
    }
)

_INCH = 2
_CENTIMETRE = 3
_UNITS_PER_INCH: dict[float, float] = {_INCH: 1.0, _CENTIMETRE: 2.54}
_LARGEST_LONG = 2**32 - 1

# What a note calls each field that several formats can hold.
_FIELD_NAMES = {
    "exif": "Exif",
    "icc_profile": "the colour profile",
    "cicp": "the colour space (CICP)",
    "dpi": "the resolution",
    "xmp": "XMP",
    "iptc": "IPTC",
    "photoshop": "Photoshop's resources",
    "comment": "the comment",
}

# XMP properties that embed the noisy image, or that announce images or video appended to the input file.
_STALE_XMP_NAMES = (
    rb"x[ma]p:Thumbnails|GImage:Data|G?Container:Directory|hdrgm:Version|GCamera:(?:MotionPhoto|MicroVideo)\w*"
)
_STALE_XMP = re.compile(
    rb"<(%b)(?:\s[^>]*)?(?<!/)>.*?</\1>|\b(?:%b)=(?:\"[^\"]*\"|'[^']*')" % (_STALE_XMP_NAMES, _STALE_XMP_NAMES), re.S
)

_IPTC_RESOURCE = 0x0404
# Photoshop's thumbnails, and its second copies of the resolution, the Exif and the XMP.
_STALE_RESOURCES = (0x0409, 0x040C, 0x03ED, 0x0422, 0x0423, 0x0424)


@dataclass(frozen=True)
class Block:
    """A piece of metadata that only its own format can hold: a PNG chunk, a JPEG segment or a box."""

    format: str
    kind: bytes
    data: bytes
    name: str


@dataclass(frozen=True)
class Metadata:
    """An image's metadata.

    Attributes
    ----------
    exif : Directory
        The Exif tags, without those that describe the pixels' storage.
    icc_profile, xmp, iptc, photoshop, comment : bytes
        As stored, and empty if absent. `photoshop` has the image resources other than IPTC.
    cicp : (int, int) or None
        The colour primaries and the transfer function, as ITU-T H.273 numbers them.
    dpi : (float, float) or None
        Pixels per inch, across and down.
    blocks : tuple of Block
        Everything else, to be copied to a file of the same format.
    left_behind : tuple of str
        Names for the parts of the input that no output can have.
    """

    exif: Directory = field(default_factory=Directory)
    icc_profile: bytes = b""
    cicp: tuple[int, int] | None = None
    dpi: tuple[float, float] | None = None
    xmp: bytes = b""
    iptc: bytes = b""
    photoshop: bytes = b""
    comment: bytes = b""
    blocks: tuple[Block, ...] = ()
    left_behind: tuple[str, ...] = ()

    def blocks_of(self, format_name: str) -> list[Block]:
        """Return the blocks that came from a file of this format."""
        return [block for block in self.blocks if block.format == format_name]

    def lost_in(self, format_name: str, held_fields: Collection[str]) -> list[str]:
        """Name what is missing from a file that holds only these fields, and its own format's blocks."""
        values = vars(self) | {"exif": self.exif.tags}
        lost = [name for key, name in _FIELD_NAMES.items() if values[key] and key not in held_fields]
        lost += [block.name for block in self.blocks if block.format != format_name]
        return [*lost, *self.left_behind]

    def leaving_behind(self, *names: str) -> Self:
        """Return a copy that names more parts of the input as ones that no output can have."""
        return replace(self, left_behind=(*self.left_behind, *names))

    def with_exif_block(self, block: bytes) -> Self:
        """Return a copy with the tags of an Exif block, and with their resolution if it has none."""
        while block.startswith(EXIF_PREFIX):
            block = block.removeprefix(EXIF_PREFIX)
        if not block:
            return self
        try:
            exif = tags.unpack_exif(block)
        except ValueError:
            return self.leaving_behind("Exif that can't be read")
        exif, lost = tags.with_portable_maker_note(exif.without(STORAGE_TAGS))
        return replace(self, exif=exif, dpi=self.dpi or dpi_of(exif)).leaving_behind(*lost)

    def with_xmp(self, xmp: bytes) -> Self:
        """Return a copy with this XMP packet, less the properties that would be untrue of an output."""
        return replace(self, xmp=_STALE_XMP.sub(b"", xmp))

    def with_photoshop_resources(self, resources: bytes) -> Self:
        """Return a copy with Photoshop's image resources, of which IPTC is one."""
        kept = b""
        iptc = self.iptc
        start = 0
        while resources.startswith(b"8BIM", start) and start + 12 <= len(resources):
            code, name_size = struct.unpack_from(">HB", resources, start + 4)
            data_start = start + 12 + name_size // 2 * 2  # The name and the data are padded to even lengths.
            size = int.from_bytes(resources[data_start - 4 : data_start])
            end = data_start + size + size % 2
            if code == _IPTC_RESOURCE:
                iptc = iptc or resources[data_start : data_start + size]
            elif code not in _STALE_RESOURCES:
                kept += resources[start:end].ljust(end - start, b"\0")
            start = end
        return replace(self, iptc=iptc, photoshop=kept)

    def photoshop_resources(self) -> bytes:
        """Return Photoshop's image resources, with IPTC among them."""
        if not self.iptc:
            return self.photoshop
        header = struct.pack(">4sHHI", b"8BIM", _IPTC_RESOURCE, 0, len(self.iptc))
        return header + self.iptc + bytes(len(self.iptc) % 2) + self.photoshop

    def exif_with_resolution(self) -> Directory:
        """Return the Exif tags with the resolution among them, for a format that has no other place for it."""
        if self.dpi is None or self.dpi == dpi_of(self.exif):
            return self.exif
        exif = self.exif.with_numbers(Base.ResolutionUnit, tags.SHORT, _INCH)
        for code, dpi in zip((Base.XResolution, Base.YResolution), self.dpi, strict=True):
            ratio = Fraction(min(dpi, _LARGEST_LONG)).limit_denominator(max(int(_LARGEST_LONG / (dpi + 1)), 1))
            exif = exif.with_numbers(code, tags.RATIONAL, ratio.numerator, ratio.denominator)
        return exif

    def exif_block(self, with_resolution: bool = False) -> bytes:
        """Return the Exif tags as a block, which is empty if there are none."""
        exif = self.exif
        if with_resolution:
            exif = self.exif_with_resolution()
        if not exif.tags:
            return b""
        return tags.pack_exif(exif)


def dpi_of(directory: Directory) -> tuple[float, float] | None:
    """Return the pixels per inch that the resolution tags give, if they have a unit."""
    unit = (*directory.numbers(Base.ResolutionUnit), _INCH)[0]
    across = directory.numbers(Base.XResolution)
    down = directory.numbers(Base.YResolution)
    if unit not in _UNITS_PER_INCH or len(across) != 2 or len(down) != 2 or min(*across, *down) <= 0:
        return None
    scale = _UNITS_PER_INCH[unit]
    return scale * across[0] / across[1], scale * down[0] / down[1]
