"""Keeps irjit's own frames out of the tracebacks of errors that point at the user's code."""

from __future__ import annotations

import os
from types import TracebackType

from irjit import config
from irjit.ir.source import TraceError

_PACKAGE = os.path.dirname(__file__) + os.sep


def shorten(error: BaseException) -> None:
    """An error that names no line of the user's may be irjit's fault, so it keeps every frame."""
    located = isinstance(error, TraceError) or hasattr(error, "__notes__")
    if not located or config.current().full_tracebacks:
        return
    frames, step = [], error.__traceback__
    while step is not None:
        frames.append(step)
        step = step.tb_next
    # Below our last frame there may be the user's own; above it there is only what we called.
    kept: TracebackType | None = None
    for step in reversed(frames):
        if step.tb_frame.f_code.co_filename.startswith(_PACKAGE):
            break
        kept = step
    error.__traceback__ = kept
    if isinstance(error, TraceError) and error.__cause__ is None:
        error.__suppress_context__ = True
