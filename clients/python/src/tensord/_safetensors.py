"""The header of a safetensors file: its length in eight bytes, then JSON."""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from tensord._values import CODES, NAMES, DType, Shape, dtype_named

MEDIA_TYPE = "application/x-safetensors"
MAX_HEADER = 100_000_000  # as in the reference implementation


class Entry(NamedTuple):
    name: str
    dtype: DType
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def write_header(entries: Iterable[Entry], metadata: Mapping[str, str]) -> tuple[bytes, int]:
    """The header for tensors in the given order, and the size of their data."""
    header: dict[str, Any] = {"__metadata__": dict(metadata)}
    end = 0
    for entry in entries:
        start, end = end, end + entry.size
        dtype = CODES[entry.dtype]
        header[entry.name] = {"dtype": dtype, "shape": entry.shape, "data_offsets": (start, end)}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text, end


def read_header(read: Callable[[int], bytes]) -> bytes:
    size = int.from_bytes(read(8), "little")
    if size > MAX_HEADER:
        raise ValueError(f"its header claims {size} bytes, expected at most {MAX_HEADER}")
    return read(size)


def parse_header(text: bytes) -> tuple[list[Entry], dict[str, str]]:
    """The tensors in the order of their data, and the metadata. Raises ValueError if malformed."""
    try:
        header = json.loads(text)
        metadata = dict(header.pop("__metadata__", None) or {})
        entries, end = [], 0
        for name, fields in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
            entry = _parse_entry(name, fields)
            start, end = end, end + entry.size
            if fields["data_offsets"] != [start, end]:
                raise ValueError(f"{name} lies at {fields['data_offsets']}, not [{start}, {end}]")
            entries.append(entry)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"its header is malformed ({error!r})") from None
    return entries, metadata


def _parse_entry(name: str, fields: dict[str, Any]) -> Entry:
    if fields["dtype"] not in NAMES:
        raise ValueError(f"{name} has dtype {fields['dtype']}, expected one of {', '.join(NAMES)}")
    if not all(type(size) is int and size >= 0 for size in fields["shape"]):
        raise ValueError(f"{name} has shape {fields['shape']}, expected sizes of 0 or more")
    return Entry(name, dtype_named(NAMES[fields["dtype"]]), tuple(fields["shape"]))
