"""Reading text as people save it, and writing it whole or not at all."""

import codecs
import os
import stat
import sys
from pathlib import Path

from pyplan.errors import InputError

MIB = 2**20
MAX_FILE_BYTES = 128 * MIB
FORMAT_VERSION = 1  # Of every file that pyplan stores.

PathLike = str | os.PathLike[str]
_FILE_ENDINGS = (".json", ".yaml", ".yml", ".txt", ".csv", ".conf", ".log", ".sh", ".tsv", ".safetensors")

# UTF-32's marks come first, because one of them starts with UTF-16's.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def read_text(path: PathLike, max_bytes: int = MAX_FILE_BYTES) -> str:
    """A file's text with plain newlines, whatever its encoding and line endings. The path `-` is standard input."""
    try:
        if str(path) == "-":
            data = sys.stdin.buffer.read(max_bytes + 1)
        else:
            with Path(path).open("rb") as file:
                data = file.read(max_bytes + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read: {_cause(error)}.") from None
    if len(data) > max_bytes:
        raise InputError(f"{path}: is larger than the limit of {max_bytes // MIB} MiB.")
    text = _decode(data)
    if text is None or "\0" in text:
        raise InputError(f"{path}: is not text. Save it as UTF-8.")
    if not text or text.isspace():
        raise InputError(f"{path}: is empty.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_text(path: PathLike, text: str, *, executable: bool = False) -> None:
    """Replace a file in one step: a full disk or a kill leaves the old one whole."""
    try:
        target = Path(path)
        if target.exists() and not target.is_file():  # A pipe or a terminal cannot be replaced.
            target.write_text(text, encoding="utf-8")
        else:
            _replace(target.resolve(), text.encode(), 0o777 if executable else 0o666)
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be written: {_cause(error)}.") from None


def _replace(target: Path, data: bytes, mode: int) -> None:
    draft = target.with_name(f".pyplan-{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(stat.S_IMODE(target.stat().st_mode) | mode & stat.S_IXUSR)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _decode(data: bytes) -> str | None:
    marked = [encoding for mark, encoding in _BYTE_ORDER_MARKS if data.startswith(mark)]
    for encoding in marked[:1] or ("utf-8", "cp1252"):
        try:
            return data.decode(encoding)
        except UnicodeDecodeError:
            continue
    return None


def _cause(error: Exception) -> str:
    return (getattr(error, "strerror", None) or str(error)).lower()


def names_a_file(source: PathLike) -> bool:
    """Whether a word that may also be a name is meant as a path: it exists, or is written like one."""
    text = str(source)
    looks_like_one = text == "-" or text.startswith((".", "/", "~")) or text.lower().endswith(_FILE_ENDINGS)
    return not isinstance(source, str) or looks_like_one or os.path.exists(text)  # noqa: PTH110 (no error for a long name)
