"""How many threads this process should use."""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
from pathlib import Path

import numpy as np

_OPENBLAS_MAX_THREADS = 64  # in NumPy's wheels
_BLAS_LIMIT_GETTERS = (
    "scipy_openblas_get_num_threads64_",
    "openblas_get_num_threads64_",
    "openblas_get_num_threads",
)


def default_threads() -> int:
    limits = (_affinity(), container_quota(), _variable("OMP_NUM_THREADS"))
    return min(limit for limit in limits if limit)


def _affinity() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _variable(name: str) -> int | None:
    outermost = os.environ.get(name, "").split(",")[0].strip()
    return int(outermost) if outermost.isdecimal() else None


def container_quota(root: Path = Path("/")) -> int | None:
    """The cores' worth of time that this process's control groups allow, rounded up."""
    quotas = []
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
                own = Path(group.lstrip("/"))
                quotas += [_quota(mount / level) for level in (own, *own.parents)]
    return min((quota for quota in quotas if quota), default=None)


def _quota(group: Path) -> int | None:
    for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):  # absent, or "max"
            quota, period = map(int, " ".join((group / x).read_text() for x in files).split())
            return math.ceil(quota / period) if quota > 0 < period else None
    return None


def blas_limit_getter() -> int | None:
    """The address of `int f()`, which gives the thread limit of NumPy's OpenBLAS."""
    library = ctypes.CDLL(np._core._multiarray_umath.__file__)  # type: ignore[attr-defined]
    getters = (getattr(library, name) for name in _BLAS_LIMIT_GETTERS if hasattr(library, name))
    return next((ctypes.cast(getter, ctypes.c_void_p).value for getter in getters), None)


def usual_blas_threads() -> int:
    """OpenBLAS's limit as long as nobody has lowered it at run time."""
    asked = (_variable(f"{name}_NUM_THREADS") for name in ("OPENBLAS", "GOTO", "OMP"))
    return min(_affinity(), next(filter(None, asked), _affinity()), _OPENBLAS_MAX_THREADS)
