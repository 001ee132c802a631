"""The native entry, driven by hand-written interfaces and code."""

import collections
import ctypes
import sys
import types

import numpy as np
import pytest
from handwritten import VECTOR, build, doubling, matches

from irjit.codegen.assembler import INT32, POINTER, Function, Module
from irjit.ir import interface as api
from irjit.ir.interface import Argument, Attribute, Call, Constant, Container, Input, Item, Output
from irjit.ir.types import ArrayType
from irjit.runtime import support

FIRST, SECOND = Argument(0), Argument(1)
F64 = np.dtype(float)


@pytest.mark.parametrize("size", [0, 1, 8, 127, 128, 100_000])
def test_a_result_is_an_ordinary_array(size):
    x = np.arange(float(size))
    result = doubling()(x)
    np.testing.assert_array_equal(result, x * 2, strict=True)
    assert result.base is None and result.flags.num == (x * 2).flags.num


@pytest.mark.parametrize(
    "guard, good, bad",
    [
        (api.Is(FIRST, Constant(None)), [None], [0]),
        (api.Is(FIRST, Constant(None), same=False), [0], [None]),
        (api.Equals(FIRST, 1000), [int("1000")], [1001, 1000.0, np.int64(1000)]),
        (api.Equals(FIRST, 0.0), [0.0], [-0.0, 0, np.float64(0)]),
        (api.Equals(FIRST, float("nan")), [float("nan")], [1.0]),
        (api.Equals(FIRST, np.float32(0)), [np.float32(0)], [np.float32(-0.0)]),
        (api.Equals(FIRST, (1, "a")), [(1, "a")], [(1.0, "a"), (1,), [1, "a"]]),
        (api.HasType(FIRST, int), [3], [True, 3.0]),
        (api.HasLength(FIRST, 2), [[1, 2], "ab"], [[1], 5]),
        (
            api.HasKeys(FIRST, ("a", 1)),
            [{"a": 0, 1: 0}, collections.OrderedDict({"a": 0, 1: 0})],
            [{1: 0, "a": 0}, {"a": 0}, {"a": 0, True: 0}, 3],
        ),
        (api.Missing(Item(FIRST, "k")), [{}, collections.defaultdict(int)], [{"k": 1}]),
        (api.Missing(Attribute(FIRST, "real")), ["text"], [1]),
        (api.Equals(Item(FIRST, 1), 5), [[0, 5], (0, 5), {1: 5}, range(0, 9, 5)], [[5], {}, None]),
        (api.Equals(Item(FIRST, "k"), 0), [{"k": 0}], [{"k": 1}, collections.defaultdict(int)]),
        (api.Equals(Attribute(FIRST, "real"), 1), [1, True], [2, "text"]),
        (api.Holds(lambda x: 1 / x > 0, (FIRST,)), [1], [-1, 0]),
        (
            api.IsArray(FIRST, F64, ("n", "n", 3), "C", smallest=2),
            [np.ones((2, 2, 3)), np.ones((2, 2, 3), np.dtype(float).newbyteorder("="))],
            [np.ones(s) for s in [(2, 3, 3), (1, 1, 3), (2, 2, 4), (2, 2)]]
            + [np.ones((2, 2, 3), t) for t in ["f4", "i8", ">f8"]]
            + [np.ones((2, 2, 3), order="F"), np.ma.ones((2, 2, 3)), 1.0],
        ),
        (
            api.IsArray(FIRST, F64, (None, None), (None, 16), writeable=True, aligned=True),
            [np.ones((4, 4))[::-1, ::2]],
            [np.ones((4, 4)), np.broadcast_to(np.ones(4)[::2], (4, 2))],
        ),
    ],
)
def test_a_guard_tells_what_applies(guard, good, bad):
    applies = matches(guard)
    assert all(applies(x) for x in good + good)
    assert not any(applies(x) for x in bad)


def test_overlap_is_judged_by_address_ranges():
    applies, x = matches(api.Disjoint(FIRST, (SECOND,)), positional=2), np.ones(10)
    assert applies(x[:5], x[5:]) and applies(x[4::-1], x[5:]) and applies(x, x[3:3])
    assert not (applies(x[:6], x[5:]) or applies(x[5::-1], x[5:]) or applies(x[3:4], x))


def test_guards_see_every_change_to_outside_state():
    class Plain:
        pass

    module, cell, names, instance = types.ModuleType("m"), types.CellType(1), {"g": 1}, Plain()
    module.a = instance.a = 1

    def set_on_instance(value):
        instance.a = value

    for place, assign in [
        (Attribute(Constant(module), "a"), lambda value: setattr(module, "a", value)),
        (Attribute(Constant(cell), "cell_contents"), lambda v: setattr(cell, "cell_contents", v)),
        (Item(Constant(names), "g"), lambda value: names.update(g=value)),
        (Item(Constant(vars(instance)), "a"), set_on_instance),
    ]:
        applies = matches(api.Equals(place, 1))
        for value in [1, 1, 2, 2] * 20:
            assign(value)
            assert applies(None) == (value == 1)


def test_a_new_global_ends_the_use_of_a_builtin():
    names = {}
    applies = matches(api.Missing(Item(Constant(names), "len")))
    assert applies(0) and applies(0)
    names["len"] = 1
    assert not applies(0)


def test_an_interrupt_inside_a_guard_is_not_swallowed():
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        matches(api.Holds(interrupt, ()))(0)


def test_keywords_match_by_name_and_order():
    f = build(api.Interface(0, ("a", "b"), (), (), SECOND))
    assert f(a=1, b=2) == 2
    for arguments, keywords in [((), {"b": 1, "a": 2}), ((1,), {"b": 2}), ((), {"a": 1})]:
        with pytest.raises(TypeError):
            f(*arguments, **keywords)


def echo(dtype, kind):
    def body(f, call, data):
        out = f.call("irjit_result", POINTER, call, 0, f.const(0, POINTER))
        f.call("memcpy", POINTER, out, data[0], np.dtype(dtype).itemsize)

    scalar = [ArrayType(np.dtype(dtype))]
    interface = api.Interface(1, (), (), (Input(FIRST, "scalar"),), Output(0, kind))
    return build(interface, scalar, scalar, body)


@pytest.mark.parametrize("value", [-1, -1.0, True, 1 - 2j])
def test_python_scalars_go_in_and_out(value):
    result = echo(type(value), "python scalar")(value)
    assert result == value and type(result) is type(value)


@pytest.mark.parametrize("dtype", ["?", "i1", "i8", "u8", "f2", "f4", "f8", "c8", "c16"])
def test_numpy_scalars_go_in_and_out(dtype):
    value = np.dtype(dtype).type(3)
    result = echo(dtype, "numpy scalar")(value)
    assert result == value and type(result) is type(value)


def test_an_int_beyond_int64_fails_the_guards():
    with pytest.raises(TypeError, match="compiled for"):
        echo(int, "python scalar")(2**63)


def test_a_recipe_mentioned_twice_is_one_object():
    inner = Container(list, (Output(0, "array"), FIRST))
    recipe = Container(dict, (inner, Container(tuple, (inner, Call(len, (FIRST,))))), ("a", "b"))
    x = np.ones(3)
    result = doubling(result=recipe)(x)
    assert result["a"] is result["b"][0] and result["a"][1] is x and result["b"][1] == 3


def test_places_are_read_before_effects_change_them():
    state = {"k": "old"}
    effect = Call(state.__setitem__, (Constant("k"), FIRST))
    f = build(api.Interface(1, (), (), (), Item(Constant(state), "k"), effects=(effect,)))
    assert [f("new"), state["k"]] == ["old", "new"]


def test_a_failure_runs_the_clean_ups_but_not_the_effects():
    log = []

    def fail(call, words):
        raise IndexError("from the site")

    def body(f, call, data):
        f.call("irjit_release_gil", None, call)
        f.leave(f.call("irjit_host", INT32, call, 0, f.const(0, POINTER)))

    effect, cleanup = (Call(log.append, (Constant(x),)) for x in ("effect", "cleanup"))
    interface = api.Interface(0, (), (), (), Constant(None), (effect,), (cleanup,))
    with pytest.raises(IndexError, match="from the site"):
        build(interface, body=body, sites=[fail])()
    assert log == ["cleanup"]


def test_a_site_can_reserve_a_block_that_grows():
    seen = []

    def site(call, words):
        blocks = [support.reserve(call, None, 8) for _ in range(3)]
        ctypes.memmove(blocks[1], b"kept", 4)
        for size in (100, 10**4, 10**6, 10**7):
            blocks[1] = support.reserve(call, blocks[1], size, 4)
            assert blocks[1] % 64 == 0 and ctypes.c_int64.from_address(blocks[1] - 8).value >= size
        seen.append(ctypes.string_at(blocks[1], 4))
        support.reserve(call, blocks[0], 2**55)

    def body(f, call, data):
        f.leave(f.call("irjit_host", INT32, call, 0, f.const(0, POINTER)))

    f = build(api.Interface(0, (), (), (), Constant(None)), body=body, sites=[site])
    for _ in range(2):
        with pytest.raises(MemoryError):
            f()
    assert seen == [b"kept"] * 2


def test_calls_leave_reference_counts_as_they_were():
    x, state = np.ones(500), {"k": object()}
    f = doubling(result=Container(list, (FIRST, Output(0, "array"), Item(Constant(state), "k"))))
    watched = (x, x.dtype, state["k"])
    before = list(map(sys.getrefcount, watched))
    for _ in range(100):
        f(x)
    assert list(map(sys.getrefcount, watched)) == before
    result = f(x)[1]
    assert sys.getrefcount(result) == 2


def test_thousands_of_leaves_pass_through():
    places = [Item(FIRST, k) for k in range(5000)]
    guards = tuple(api.IsArray(place, VECTOR.dtype, (1,), "C") for place in places)
    f = build(api.Interface(1, (), guards, (), Container(list, tuple(reversed(places)))))
    leaves = [np.ones(1) for _ in places]
    assert list(map(id, f(leaves))) == list(map(id, reversed(leaves)))


def test_code_may_call_hundreds_of_outside_functions():
    symbols = {
        f"outside{k}": ctypes.cast(ctypes.CDLL(None).labs, ctypes.c_void_p).value
        for k in range(700)
    }
    f = Function(Module())
    f.ret(sum(f.call(name, np.dtype(int), -1) for name in symbols))
    f.define("total", np.dtype(int))
    library = support.load(str(f.module), symbols)
    assert ctypes.CFUNCTYPE(ctypes.c_int64)(library["total"])() == 700


def test_code_that_calls_a_missing_function_is_refused():
    with pytest.raises(RuntimeError, match="no_such_function"):
        build(
            api.Interface(0, (), (), (), Constant(None)),
            body=lambda f, call, data: f.call("no_such_function", None),
        )


def test_pythons_exceptions_keep_their_meaning_once_numba_has_compiled():
    pytest.importorskip("numba").njit(lambda x: x + 1)(1)
    library = support.load(
        "@PyExc_Exception = external global ptr\n"
        "define ptr @get() {\n  %found = load ptr, ptr @PyExc_Exception\n  ret ptr %found\n}",
        {},
    )
    assert ctypes.CFUNCTYPE(ctypes.c_void_p)(library["get"])() == id(Exception)
