"""The ZIP archive of XML parts that a .xlsx or .xlsm file is. Its parts are found by their relationships."""

import posixpath
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from lxml import etree

from debolt.runtime.errors import InputError

_CONTENT_TYPES = "[Content_Types].xml"
_WORKBOOK_TYPES = {
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet.main+xml",
    ".xlsm": "application/vnd.ms-excel.sheet.macroEnabled.main+xml",
}
SUFFIXES = tuple(_WORKBOOK_TYPES)


@contextmanager
def opened(path: Path) -> Iterator["Package"]:
    """Open a workbook's package, and report any damage that is found in it as an `InputError`."""
    try:
        with ZipFile(path) as archive:
            yield Package(archive)
    except (BadZipFile, zlib.error, etree.XMLSyntaxError) as error:
        raise InputError(f"can't read {path} as a workbook: {error}") from None


class Package:
    """A workbook's parts. Changes to them go into the copy that `save` writes."""

    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self._members = {_key(member): member for member in archive.namelist()}
        self._edited: dict[str, etree._Element] = {}
        self._workbook_part = next((part for kind, _, part in self._links("") if kind == "officeDocument"), "")

    def read(self, part: str) -> bytes:
        """Return a part as it is stored."""
        if _key(part) not in self._members:
            raise BadZipFile(f"it has no part {part!r}")
        return self._archive.read(self._members[_key(part)])

    def edit(self, part: str) -> etree._Element:
        """Return the root of a part's XML, to be changed in place."""
        if _key(part) not in self._edited:
            self._edited[_key(part)] = parse(self.read(part))
        return self._edited[_key(part)]

    def sheet_part(self, sheet_name: str) -> str:
        """Return the name of the part that holds a sheet."""
        parts = {link.get("Id"): part for _, link, part in self._links(self._workbook_part)}
        for sheet in parse(self.read(self._workbook_part)).iterfind("{*}sheets/{*}sheet"):
            link_id = next((value for name, value in sheet.items() if name.endswith("}id")), None)
            if sheet.get("name") == sheet_name and link_id in parts:
                return parts[link_id]
        raise BadZipFile(f"it has no part for the sheet {sheet_name!r}")

    def remove(self, kind: str) -> bool:
        """Remove the workbook's parts that have this kind of relationship. Return whether it had any."""
        links = [(link, part) for link_kind, link, part in self._links(self._workbook_part) if link_kind == kind]
        for link, part in links:
            self._remove_entries(_links_part(self._workbook_part), "Id", link.get("Id"))
            self._remove_part(part)
        return bool(links)

    def recalculate_on_load(self) -> None:
        """Have a spreadsheet program work out every formula again. With no such settings it does so anyway."""
        for settings in self.edit(self._workbook_part).iterfind("{*}calcPr"):
            settings.set("fullCalcOnLoad", "1")

    def declare_as(self, suffix: str) -> None:
        """Declare the workbook to be what this extension says, since Excel opens it only if the two agree."""
        for entry in self.edit(_CONTENT_TYPES):
            if entry.get("ContentType") in _WORKBOOK_TYPES.values():
                entry.set("ContentType", _WORKBOOK_TYPES[suffix])

    def save(self, path: Path) -> None:
        """Write a copy, in which every part that wasn't edited has the same bytes."""
        with ZipFile(path, "w", ZIP_DEFLATED) as copy:
            for key, member in self._members.items():
                if key in self._edited:
                    tree = self._edited[key].getroottree()
                    copy.writestr(member, etree.tostring(tree, encoding="UTF-8", standalone=True))
                else:
                    copy.writestr(member, self._archive.read(member))

    def _links(self, source: str) -> Iterator[tuple[str, etree._Element, str]]:
        """Yield the kind, the element and the target of each relationship from a part, or from "" for the package."""
        if _key(_links_part(source)) not in self._members:
            return
        folder = posixpath.dirname(source)
        for link in parse(self.read(_links_part(source))).iterfind("{*}Relationship"):
            # Strict and transitional files have different namespaces before the same last word.
            kind = posixpath.basename(link.get("Type", ""))
            target = link.get("Target", "").replace("\\", "/")
            yield kind, link, posixpath.normpath(posixpath.join("/", folder, target))

    def _remove_part(self, part: str) -> None:
        """Remove a part, and those that it refers to, such as the signature of macros."""
        targets = [target for _, _, target in self._links(part)]
        self._members.pop(_key(_links_part(part)), None)
        for removed in (part, *targets):
            self._members.pop(_key(removed), None)
            self._remove_entries(_CONTENT_TYPES, "PartName", removed)

    def _remove_entries(self, part: str, attribute: str, value: str) -> None:
        root = self.edit(part)
        root[:] = [entry for entry in root if _key(entry.get(attribute, "")) != _key(value)]


def parse(content: bytes) -> etree._Element:
    """Parse a part's XML, without following any entity."""
    return etree.fromstring(content, etree.XMLParser(resolve_entities=False, huge_tree=True))


def _links_part(source: str) -> str:
    folder, name = posixpath.split(source)
    return posixpath.join(folder, "_rels", f"{name}.rels")


def _key(part: str) -> str:
    """Names of parts are URIs whose case doesn't matter, and some programs write them with backslashes."""
    return unquote(part).replace("\\", "/").lstrip("/").lower()
