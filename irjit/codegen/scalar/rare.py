"""Keeps rare cases out of a kernel's loop: they branch to one shared function."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from irjit.codegen.assembler import Function, Local, Value, llvm_type, mangled
from irjit.codegen.scalar.floats import strict, where
from irjit.ir.types import BOOL


def any_lane(mask: Value) -> Value:
    """Safe to branch on, even if lanes past the end of an array hold nothing."""
    mask = mask.function.emit(f"freeze {mask}", BOOL, mask.lanes)
    if mask.lanes == 1:
        return mask
    return mask.function.call(f"llvm.vector.reduce.or.{mangled(BOOL, mask.lanes)}", BOOL, mask)


def unless_rare(usual: Value, rare: Value, emitter: Callable[..., Value], *args: Value) -> Value:
    """`usual`, but `emitter(*args)` in the lanes that are `rare`."""
    return each_unless_rare([usual], rare, [emitter], *args)[0]


def each_unless_rare(
    usual: Sequence[Value], rare: Value, emitters: Sequence[Callable[..., Value]], *args: Value
) -> list[Value]:
    function = rare.function
    start, detour, done = function.block, function.fresh("rare"), function.fresh("usual")
    function.branch(any_lane(rare), detour, done, likely=False)
    function.label(detour)
    mended = [where(rare, out_of_line(emitter, *args), x) for emitter, x in zip(emitters, usual)]
    function.enter(done)

    def joined(x: Value, other: Value) -> Value:
        choices = f"[{x.ref}, %{start}], [{other.ref}, %{detour}]"
        return function.emit(f"phi {llvm_type(x.dtype, x.lanes)} {choices}", x.dtype, x.lanes)

    return list(map(joined, usual, mended))


def out_of_line(emitter: Callable[..., Value], *args: Value) -> Value:
    """Call `emitter`'s code, which the module holds once. All share the result's type."""
    caller, dtype, lanes = args[0].function, args[0].dtype, args[0].lanes
    name = f"math_{emitter.__name__.strip('_')}_{mangled(dtype, lanes)}"
    if f"@{name}" not in caller.module.definitions:
        callee = Function(caller.module)
        parameters = [Value(callee, f"%a{k}", dtype, lanes) for k in range(len(args))]
        with strict(callee):
            callee.ret(emitter(*parameters))
        signature = f"{llvm_type(dtype, lanes)} @{name}({', '.join(map(str, parameters))})"
        caller.module.definitions[f"@{name}"] = (
            f"define internal {signature} noinline nounwind willreturn {{\n{callee.body()}\n}}"
        )
    return caller.call(name, dtype, *args, lanes=lanes)


def lane_by_lane(emitter: Callable[..., Value], args: Sequence[Value]) -> Value:
    """Run scalar code in a loop over the lanes."""
    if args[0].lanes == 1:
        return emitter(*args)
    result = Local(args[0])
    with args[0].function.range(0, args[0].lanes) as lane:
        scalar = emitter(*(x.lane(lane) for x in args))
        result.set(result.get().with_lane(lane, scalar))
    return result.get()
