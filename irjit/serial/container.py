"""The file: a fixed header, a JSON document, and the bytes of the arrays that it points to."""

from __future__ import annotations

import hashlib
import json
import os
import struct
from pathlib import Path
from typing import Any

VERSION = 1
MAX_DOCUMENT_BYTES = 2**26
MAX_DATA_BYTES = 2**34
_MAGIC = b"\x89irjit\r\n"
_HEADER = struct.Struct("<8sIQQ32s")  # magic, version, the two lengths, SHA-256 of the two parts


class FormatError(ValueError):
    """The file is not one that this irjit can load."""


def _checksum(text: bytes, data: bytes | bytearray) -> bytes:
    digest = hashlib.sha256(text)
    digest.update(data)
    return digest.digest()


def _check_sizes(document_bytes: int, data_bytes: int) -> None:
    if document_bytes > MAX_DOCUMENT_BYTES or data_bytes > MAX_DATA_BYTES:
        limits = f"{MAX_DOCUMENT_BYTES >> 20} MiB of graph and {MAX_DATA_BYTES >> 30} GiB of arrays"
        raise FormatError(f"it is too large: a file holds at most {limits}")


def write(path: Path, document: Any, data: bytes | bytearray) -> None:
    text = json.dumps(document, separators=(",", ":")).encode()
    _check_sizes(len(text), len(data))
    header = _HEADER.pack(_MAGIC, VERSION, len(text), len(data), _checksum(text, data))
    partial = path.with_name(f"{path.name}.{os.urandom(4).hex()}.part")
    try:
        with partial.open("xb") as file:
            file.writelines([header, text, data])
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(path: Path) -> tuple[Any, bytes]:
    with path.open("rb") as file:
        header = file.read(_HEADER.size)
        if len(header) < _HEADER.size or not header.startswith(_MAGIC):
            raise FormatError("it was not written by irjit.save")
        _, version, document_bytes, data_bytes, checksum = _HEADER.unpack(header)
        if version != VERSION:
            raise FormatError(f"it has format version {version}, and this irjit reads {VERSION}")
        _check_sizes(document_bytes, data_bytes)
        if os.fstat(file.fileno()).st_size != _HEADER.size + document_bytes + data_bytes:
            raise FormatError("it is damaged: its length is wrong")
        text, data = file.read(document_bytes), file.read(data_bytes)
    if _checksum(text, data) != checksum:
        raise FormatError("it is damaged: its checksum is wrong")
    return json.loads(text), data
