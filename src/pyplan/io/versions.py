"""The version that every stored file carries."""

from typing import Annotated

from pydantic import AfterValidator

from pyplan.io.document import Document
from pyplan.io.files import FORMAT_VERSION
from pyplan.io.schema import Count, Schema, validate


def _not_newer(version: int) -> int:
    if version > FORMAT_VERSION:
        raise ValueError(f"{version} is newer than this pyplan reads ({FORMAT_VERSION}). Upgrade pyplan.")
    return version


FormatVersion = Annotated[Count, AfterValidator(_not_newer)]


class _Versioned(Schema, extra="ignore"):
    format_version: FormatVersion = FORMAT_VERSION


def check_version(document: Document) -> None:
    """Before all else, since the fields of a newer format would otherwise look like mistakes."""
    validate(document, _Versioned)
