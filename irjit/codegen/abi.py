"""What generated code and the runtime expect of each other.

A compiled graph is one function, `i32 @run(ptr call, ptr arguments)`. `arguments[k]` points to
the data of parameter `k` (a scalar's too, and for an object to its `PyObject *`). It is entered
holding the GIL and returns 0, or 1 once one of the runtime's functions has reported a failure.
`call` is the runtime's record of this call: when `run` returns, the runtime takes the GIL back
if need be and reclaims every block. Its functions take the GIL by themselves if they need it.

  ptr  irjit_result(call, i64 k, ptr shape)    Make result `k`, once, and give its C-ordered
                                               data. Null on failure.
  ptr  irjit_reserve(call, ptr block, i64 bytes, i64 keep)
                                               A 64-byte aligned block of at least `bytes`, in
                                               place of `block`, which may be null. The first
                                               `keep` bytes carry over; with any, room doubles.
                                               The int64 before a block is its capacity. Null
                                               on failure.
  i32  irjit_host(call, i64 site, ptr words)   `sites[site](call, words)` in Python, with both
                                               addresses as ints. 1 if it raised.
  void irjit_release_gil(call)                 Cheap if it is released already.
  i32  irjit_poll(call)                        1 if a signal handler raised. Cheap if no signal
                                               is pending.
  i64  irjit_workers()                         A bound on the `worker` below, fixed for a call.
  void irjit_parallel(ptr task, ptr data, i64 count)
                                               `task(data, index, worker)` for each index below
                                               `count`; no two run at once with one `worker`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

ENTRY = "run"


@dataclass(frozen=True)
class Processor:
    """The CPU that code is generated for, in LLVM's words."""

    name: str
    features: frozenset[str]


@dataclass
class NativeCode:
    """`llvm` holds no address of this process, so its object code can be cached under its text."""

    llvm: str
    sites: list[Callable[[int, int], None]] = field(default_factory=list)
    symbols: dict[str, int] = field(default_factory=dict)  # beyond the runtime's and libc's
    keep_alive: list[Any] = field(default_factory=list)  # what those addresses point into
