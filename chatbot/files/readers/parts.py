"""The XML parts of an Office file, for the text that the libraries pass over."""

import posixpath
from xml.etree.ElementTree import Element, fromstring
from zipfile import ZipFile


def related(archive: ZipFile, part: str, kind: str) -> dict[str, str]:
    """The names of the parts of one kind that this part refers to, by the id of each reference."""
    folder, name = posixpath.split(part)
    return {
        link.attrib["Id"]: posixpath.normpath(posixpath.join(folder, link.attrib["Target"])).lstrip("/")
        for link in parsed(archive, f"{folder}/_rels/{name}.rels")
        if link.attrib["Type"].endswith(f"/{kind}")
    }


def parsed(archive: ZipFile, part: str) -> Element:
    """Empty if the file lacks it."""
    return fromstring(archive.read(part)) if part in archive.NameToInfo else Element("")


def words(element: Element) -> str:
    """Its text, on one line."""
    return " ".join(_text(element).split())


def _text(element: Element) -> str:
    tag = element.tag.rpartition("}")[2]
    if tag in ("Fallback", "rPh"):  # a second copy for older programs, and a guide to pronunciation
        return ""
    own = element.text or "" if tag in ("t", "text") else "-" if tag == "noBreakHyphen" else ""
    return (" " if tag in ("p", "tab", "ptab", "br") else "") + own + "".join(map(_text, element))
