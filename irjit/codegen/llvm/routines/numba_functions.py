"""Calls a Numba function on whole arrays, at its address."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from irjit.codegen import inlining, vectors
from irjit.codegen.assembler import POINTER, Value
from irjit.codegen.host import HostEmitter
from irjit.codegen.llvm.routines.arrays import Dense, copy
from irjit.codegen.loops import Allocate, Array, CallExtern
from irjit.foreign.compiled import Compiled, Leaf
from irjit.ir.types import BOOL, INDEX


def call(host: HostEmitter, step: CallExtern) -> None:
    f, compiled = host.function, step.node.attrs["function"]
    assert isinstance(compiled, Compiled)
    ok, are_new, *outputs = step.outputs
    written = dict(zip(compiled.written, outputs))
    results = outputs[len(written) :][: len(compiled.results)]
    sizes = outputs[len(written) + len(results) :]
    arguments = []
    for k, (array, leaf) in enumerate(zip(step.inputs, compiled.arguments)):
        if k in written:
            target, source = host.pointer(written[k].storage), host.pointer(array.storage)
            copy(target, source, host.size(array.size), array.dtype)
        arguments += _as_arguments(host, written.get(k, array), leaf)
    callee = host.symbol(f"numba{len(host.code.symbols)}", compiled.address, compiled)
    succeeded, places = inlining.invoke(f, compiled, callee, arguments)
    f.store(succeeded, host.pointer(ok.storage))
    is_view = f.const(0, BOOL)
    for k, (array, leaf, place) in enumerate(zip(results, compiled.results, places)):
        if leaf.ndim is None:
            copy(host.pointer(array.storage), place, f.const(1, INDEX), array.dtype)
            continue
        fields = inlining.fields(place, compiled.record[k])
        _receive(host, fields, leaf, array, sizes[: leaf.ndim], succeeded)
        sizes = sizes[leaf.ndim :]
        if leaf.is_mutable:  # The arguments were given no owner, and so their views have none.
            is_view |= succeeded & f.load(fields["owner"], POINTER).eq(0)
    f.store(~is_view, host.pointer(are_new.storage))


def _as_arguments(host: HostEmitter, array: Array, leaf: Leaf) -> list[Value]:
    f, data = host.function, host.pointer(array.storage)
    if leaf.ndim is None:
        return inlining.as_arguments(vectors.load(vectors.Place(data, array.dtype)))
    itemsize, null = array.dtype.itemsize, f.const(0, POINTER)
    axes = [*array.shape, *(stride * itemsize for stride in array.strides)]
    return [null, null, host.size(array.size), host.size(itemsize), data, *map(host.size, axes)]


def _receive(
    host: HostEmitter,
    fields: dict[str, Value],
    leaf: Leaf,
    array: Array,
    sizes: Sequence[Array],
    succeeded: Value,
) -> None:
    """Copy a result out of Numba's memory, and let go of that."""
    from numba.core.runtime._nrt_python import c_helpers

    f = host.function
    shape, strides = (
        [f.load(f.offset(fields[name], k, INDEX), INDEX) for k in range(len(sizes))]
        for name in ("shape", "strides")
    )
    for length, size in zip(shape, sizes):
        f.store(length, host.pointer(size.storage))
    if sizes:
        host.allocate(Allocate(array))
    target = Dense(host.pointer(array.storage), array.dtype, tuple(shape))
    outer = 0 if leaf.layout == "C" else len(shape)
    with f.when(succeeded), contextlib.ExitStack() as loops:
        source = f.load(fields["data"], POINTER)
        for length, stride in zip(shape[:outer], strides):
            index = loops.enter_context(f.range(0, length))
            source, target = f.offset(source, index * stride), target.item(index, 1)
        copy(target.pointer, source, target.elements(), array.dtype)
    owner = f.load(fields["owner"], POINTER)
    with f.when(owner.ne(0)):
        f.call(host.symbol("numba_release", c_helpers["MemInfo_release"]), None, owner)
