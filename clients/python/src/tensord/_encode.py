"""Arguments to requests.

Arguments are first reduced to their arrays and an outline: a flat sequence of names, each followed
by the argument's JSON text or its array's dtype and shape. The rest of the request follows from the
outline alone, so a training loop builds it once.
"""

import json
from collections.abc import Mapping, Sequence
from math import isfinite
from typing import Any, TypeAlias
from urllib.parse import quote, urlencode

import numpy as np
from numpy import ascontiguousarray, ndarray

from tensord._cache import Cache
from tensord._connection import Request
from tensord._handles import Handle, Variable
from tensord._layout import Layout, Reference
from tensord._op import Arguments, Call, Op
from tensord._packed_list import LONGEST_UNPACKED, pack
from tensord._safetensors import MEDIA_TYPE, Entry, write_header
from tensord._values import CODES, Array, TensorList, as_array, as_dtype, as_tied, is_literal
from tensord.errors import InvalidArgument

JSON = "application/json"

quote_json = json.encoder.encode_basestring_ascii

Outline: TypeAlias = list[Any]


def encode_call(op: Op, arguments: Arguments) -> tuple[Request, list[Array]]:
    outline: Outline = [None, op]
    arrays: list[Array] = []
    add_arguments(arguments, outline, arrays)
    return _calls[tuple(outline)], arrays


def encode_batch(calls: Sequence[Call]) -> tuple[Request, list[Array]]:
    outline: Outline = []
    arrays: list[Array] = []
    for op, arguments in calls:
        outline += (None, op)
        add_arguments(arguments, outline, arrays)
    return _batches[tuple(outline)], arrays


def encode_put(
    target: str, fields: Arguments, if_match: str | None = None
) -> tuple[Request, list[Array]]:
    outline: Outline = []
    arrays: list[Array] = []
    for name, value in fields.items():
        if isinstance(value, TensorList):
            outline += ("", _lift_list("", value, outline, arrays)[1:-1])
        else:
            add_arguments({name: value}, outline, arrays)
    texts, entries = _split(outline, "")
    return _with_body("PUT", target, _object(texts), entries, JSON, True, if_match), arrays


def plain_request(
    method: str,
    target: str,
    *,
    accept: str = JSON,
    if_match: str | None = None,
    upload: int | None = None,
) -> Request:
    """A request with no body, or with a safetensors file of `upload` bytes to follow."""
    tail = _headers(accept, if_match, MEDIA_TYPE if upload else JSON, upload or 0)
    writes = method == "DELETE" or upload is not None
    return Request(method.encode(), target.encode(), tail, writes)


def target_of(path: str, query: Mapping[str, str | None]) -> str:
    given = {key: value for key, value in query.items() if value is not None}
    return f"{path}?{urlencode(given, quote_via=quote, errors='surrogatepass')}"


def variable_target(name: str, query: Mapping[str, str | None] = {}) -> str:
    """The name goes in the query, because a proxy may decode a path and merge its slashes."""
    return target_of("/v1/variable", {"name": name, **query})


def add_arguments(arguments: Arguments, outline: Outline, arrays: list[Array]) -> None:
    for name, value in arguments.items():
        kind = type(value)
        if kind is ndarray and (dtype := value.dtype) in CODES:
            outline += (name, (dtype, value.shape))
            arrays.append(ascontiguousarray(value))
        elif kind is Variable:
            outline += (name, quote_json(value.name))
        elif kind is Reference:
            outline += (name, value)
        elif kind is int or (kind is float and isfinite(value)):
            outline += (name, repr(value))
        elif kind is Layout:
            outline += (name, value.references[0])
        elif isinstance(value, TensorList):
            text = _lift_list(f"{name}.", value, outline, arrays)
            outline += (name, text)
        elif value is not None and (literal := _as_json(name, value)) is not None:
            outline += (name, literal)
        elif value is not None:
            add_arguments({name: as_array(value, name)}, outline, arrays)


def _as_json(name: str, value: Any) -> str | None:
    """The JSON text of any argument but an array."""
    if isinstance(value, str):
        return quote_json(value)
    if isinstance(value, Handle):
        return quote_json(value.name)
    if isinstance(value, np.dtype | type):
        return quote_json(as_dtype(value, name).name)
    if not (is_literal(value) or isinstance(value, dict)):
        return None
    try:
        text = _dump(value)
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"{name} cannot be sent: {error}") from None
    # The server reads these words only inside an array or `data`.
    return f'{{"data":{text}}}' if text in ("NaN", "Infinity", "-Infinity") else text


def _plain(value: Any) -> Any:
    if isinstance(value, range):
        return list(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}, expected numbers")


_dump = json.JSONEncoder(default=_plain, separators=(",", ":")).encode


def _lift_list(prefix: str, value: TensorList, outline: Outline, arrays: list[Array]) -> str:
    """Adds the elements as arrays, and returns the JSON text of what is left."""
    dtype = as_dtype(value.element_dtype, f"{prefix}element_dtype")
    path = f"{prefix}elements"
    elements = [
        None if element is None else as_tied(element, dtype, f"{path}.{position}")
        for position, element in enumerate(value.elements)
    ]
    packs = len(elements) > LONGEST_UNPACKED
    for key, array in pack(elements, dtype).items() if packs else enumerate(elements):
        add_arguments({f"{path}.{key}": array}, outline, arrays)
    shape, holes = value.element_shape, {} if packs else [None] * len(value)
    return _dump({"element_dtype": dtype.name, "element_shape": shape, "elements": holes})


def _split(outline: Sequence[Any], prefix: str) -> tuple[dict[str, str], list[Entry]]:
    """The JSON texts and the arrays of one op's outline."""
    texts, entries = {}, []
    for name, item in zip(outline[::2], outline[1::2], strict=True):
        if isinstance(item, str):
            texts[name] = item
        else:
            entries.append(Entry(prefix + name, *item))
    return texts, entries


def _object(texts: Mapping[str, str]) -> str:
    """A JSON object. The text under the empty name is spliced in as it is."""
    fields = (f"{quote_json(name)}:{text}" if name else text for name, text in texts.items())
    return f"{{{','.join(fields)}}}"


def _build_call(outline: tuple[Any, ...]) -> tuple[Request, int]:
    op = outline[1]
    texts, entries = _split(outline[2:], "")
    if_match = json.loads(texts.pop("if_match", "null"))
    target, writes = f"/v1/ops/{op.name}?return=none", op.writes or "store_as" in texts
    request = _with_body("POST", target, _object(texts), entries, MEDIA_TYPE, writes, if_match)
    return request, len(request.tail)


def _build_batch(outline: tuple[Any, ...]) -> tuple[Request, int]:
    starts = [position for position, item in enumerate(outline) if item is None]
    objects, entries, writes = [], [], False
    for position, (start, end) in enumerate(zip(starts, [*starts[1:], None], strict=True)):
        op = outline[start + 1]
        texts, lifted = _split(outline[start + 2 : end], f"ops.{position}.")
        if "if_match" in texts:
            raise InvalidArgument(f"ops[{position}]: if_match works on single ops, not in a batch")
        objects.append(_object({"op": quote_json(op.name), **texts}))
        entries += lifted
        writes |= op.writes or "store_as" in texts
    document = f'{{"ops":[{",".join(objects)}]}}'
    request = _with_body("POST", "/v1/batch?return=none", document, entries, MEDIA_TYPE, writes)
    return request, len(request.tail)


_calls = Cache(_build_call)
_batches = Cache(_build_batch)


def _with_body(
    method: str,
    target: str,
    document: str,
    entries: list[Entry],
    accept: str,
    writes: bool,
    if_match: str | None = None,
) -> Request:
    if entries:
        content_type = MEDIA_TYPE
        start, size = write_header(entries, {"json": document})
    else:
        content_type, start, size = JSON, document.encode(), 0
    tail = _headers(accept, if_match, content_type, len(start) + size) + start
    return Request(method.encode(), target.encode(), tail, writes, size)


def _headers(accept: str, if_match: object, content_type: str, length: int) -> bytes:
    text = f"Accept: {accept}{'; lists=packed' if accept == MEDIA_TYPE else ''}\r\n"
    if if_match is not None:
        if not (isinstance(if_match, str) and if_match.isascii() and if_match.isprintable()):
            raise InvalidArgument(f"if_match is {if_match!r}, expected a variable's `etag`")
        text += f"If-Match: {if_match}\r\n"
    if length:
        text += f"Content-Type: {content_type}\r\nContent-Length: {length}\r\n"
    return f"{text}\r\n".encode()
