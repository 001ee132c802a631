"""A disk cache of byte strings, keyed on everything that went into them.

It only ever saves time: whatever is wrong with a file or the directory counts as a miss.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import stat
import time
from collections.abc import Callable
from pathlib import Path

from irjit import config

_NAME = re.compile(r"[0-9a-f]{64}(\.[0-9a-f]+\.part)?")
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_ABANDONED_SECONDS = 3600  # A file still unfinished by then has lost its writer.
_TRIMS_PER_FILL = 16  # How often the directory is listed while one cache's worth is written.


class Entry:
    """The place for what these ingredients make, in this process or any other."""

    def __init__(self, *ingredients: str) -> None:
        parts = (hashlib.sha256(x.encode(errors="surrogatepass")).digest() for x in ingredients)
        directory = _private_directory()
        self._path = directory and directory / hashlib.sha256(b"".join(parts)).hexdigest()

    def read(self) -> bytes | None:
        return _read(self._path) if self._path else None

    def write(self, data: bytes) -> None:
        if self._path:
            _write(self._path, data)


def fetch(make: Callable[[], bytes], *ingredients: str) -> bytes:
    entry = Entry(*ingredients)
    data = entry.read()
    if data is None:
        data = make()
        entry.write(data)
    return data


def entries() -> list[tuple[Path, os.stat_result]]:
    """The cache's files, least recently used first. Other files there are never touched."""
    found = []
    with contextlib.suppress(OSError):
        for path in config.current().cache_dir.iterdir():
            if _NAME.fullmatch(path.name):
                with contextlib.suppress(OSError):
                    found.append((path, path.lstat()))
    return sorted(found, key=lambda entry: entry[1].st_mtime_ns)


def clear() -> None:
    for path, _ in entries():
        _remove(path)


def _is_private(status: os.stat_result) -> bool:
    """The cache holds machine code, so nobody else may have been able to write it."""
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _private_directory() -> Path | None:
    settings = config.current()
    if not settings.cache_bytes:
        return None
    try:
        settings.cache_dir.mkdir(0o700, parents=True, exist_ok=True)
        return settings.cache_dir if _is_private(settings.cache_dir.stat()) else None
    except OSError:
        return None


def _checksum(path: Path, data: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + data).digest()


def _read(path: Path) -> bytes | None:
    try:
        status = path.lstat()
        fits = status.st_size <= config.current().cache_bytes
        if not (stat.S_ISREG(status.st_mode) and _is_private(status) and fits):
            return None
        content = path.read_bytes()
    except OSError:
        return None
    data = content[_CHECKSUM_BYTES:]
    if content[:_CHECKSUM_BYTES] != _checksum(path, data):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return data


def _write(path: Path, data: bytes) -> None:
    content, limit = _checksum(path, data) + data, config.current().cache_bytes
    if len(content) > limit:
        return
    partial = path.with_name(f"{path.name}.{os.urandom(8).hex()}.part")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
        partial.replace(path)
    except OSError:
        _remove(partial)
    # Drawn by lot, so that many short processes share the work without counting for each other.
    if int.from_bytes(os.urandom(8)) % limit < _TRIMS_PER_FILL * len(content):
        _trim(limit)


def _trim(limit: int) -> None:
    found = entries()
    total = sum(status.st_size for _, status in found)
    for path, status in found:
        abandoned = path.suffix == ".part" and time.time() - status.st_mtime > _ABANDONED_SECONDS
        if total > limit or abandoned:
            _remove(path)
            total -= status.st_size


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
