"""The names, shapes and dtypes of a checkpoint's tensors. No weight is read."""

import json
import math
from pathlib import Path
from typing import Any, NamedTuple

from pyplan.errors import InputError, quoted
from pyplan.io.document import Document
from pyplan.io.files import MIB

MAX_HEADER_BYTES = 100 * MIB
MAX_TENSORS = 1_000_000
_DTYPES = {"BF16": "bfloat16", "F16": "float16", "F32": "float32", "F64": "float64", "F8_E4M3": "float8_e4m3fn"}


class Tensor(NamedTuple):
    shape: tuple[int, ...]
    dtype: str

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def is_safetensors(path: Path) -> bool:
    """Eight bytes of length, which text never has, and then JSON."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            start = file.read(9)
    except (OSError, ValueError):
        return False
    return start[4:] == b"\0\0\0\0{" or path.suffix == ".safetensors"


def read_headers(paths: list[Path]) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for path in paths:
        for name, entry in _header(path).items():
            if name in tensors:
                raise InputError(f"{path}: {quoted(name)} is in another shard too. Name one checkpoint.")
            if name != "__metadata__":
                tensors[name] = _tensor(path, name, entry)
        if len(tensors) > MAX_TENSORS:
            raise InputError(f"{path}: the checkpoint has more than the limit of {MAX_TENSORS:,} tensors.")
    return tensors


def shards_of(path: Path) -> list[Path]:
    """All the files of `model-00001-of-00004.safetensors`: one alone would pass for a model with fewer layers."""
    stem, of, count = path.name.removesuffix(".safetensors").rpartition("-of-")
    prefix, _, number = stem.rpartition("-")
    if not (of and count.isdecimal() and number.isdecimal() and len(count) <= 6):
        return [path]

    def shard(index: int) -> Path:
        return path.with_name(f"{prefix}-{index:0{len(number)}}-of-{count}.safetensors")

    first = 0 if shard(0).exists() else 1
    return [
        shard(index) for index in range(first, int(count) + 1) if index < int(count) + first or shard(index).exists()
    ]


def indexed_shards(index: Document) -> list[Path]:
    files = index.data["weight_map"]
    if not isinstance(files, dict) or not all(isinstance(name, str) for name in files.values()):
        raise index.error(["weight_map"], "should give a file's name for each tensor.")
    return [Path(index.source).parent / name for name in sorted(set(files.values()))]


def module_tensors(module: Any) -> dict[str, Tensor]:
    """`named_parameters` lists a tied weight once."""
    return {
        name: Tensor(tuple(parameter.shape), str(parameter.dtype).removeprefix("torch."))
        for name, parameter in module.named_parameters()
    }


def _header(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            start = file.read(8)
            if start == b"version ":
                raise InputError(f"{path}: is a Git LFS pointer, not the weights. Give the config.json.")
            if (length := int.from_bytes(start, "little")) > MAX_HEADER_BYTES:
                raise InputError(f"{path}: has no safetensors header of at most {MAX_HEADER_BYTES // MIB} MiB.")
            header = json.loads(file.read(length))
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {(error.strerror or 'no such file').lower()}.") from None
    except InputError:
        raise
    except (ValueError, RecursionError):
        header = None
    if not isinstance(header, dict):
        raise InputError(f"{path}: its safetensors header is cut short or is not JSON.")
    return header


def _tensor(path: Path, name: str, entry: Any) -> Tensor:
    shape, dtype = (entry.get("shape"), entry.get("dtype")) if isinstance(entry, dict) else (None, None)
    sound = isinstance(shape, list) and len(shape) <= 8 and all(type(n) is int and 0 <= n < 2**40 for n in shape)
    if not (sound and len(name) <= 500 and isinstance(dtype, str) and dtype.isidentifier()):
        raise InputError(f"{path}: {quoted(name)} has no valid shape and dtype.")
    return Tensor(tuple(shape or ()), _DTYPES.get(dtype, dtype.lower().replace("f8_", "float8_")))
