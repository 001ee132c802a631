"""What a function reads from outside itself is read again on each call."""

import functools
import logging
import types

import numpy as np
import pytest
from reference import reference_jit
from whole_calls import assert_same, assert_same_call, noise

import irjit
from irjit.ir import interface

SCALE, STEPS, TABLE, OPTIONS, COUNT = 2.0, 3, np.arange(4.0), {"shift": 1.0, "unused": object()}, 0
X = np.arange(4.0)


def helper(x, power=2):
    return x**power * SCALE


def uses_everything(x):
    for _ in range(STEPS):
        x = abs(helper(x) / 100 + TABLE) + OPTIONS["shift"]
    return x


@pytest.mark.parametrize(
    "name, value",
    [
        ("SCALE", -3.0),
        ("SCALE", np.arange(4)),
        ("STEPS", 7),
        ("TABLE", np.ones(1, np.float32)),
        ("OPTIONS", {"shift": 5}),
        ("helper", lambda x: -x),
        ("abs", np.sin),
    ],
)
def test_a_changed_global_is_seen(monkeypatch, name, value):
    compiled = assert_same(uses_everything, (X,))
    monkeypatch.setitem(globals(), name, value)
    assert_same_call(uses_everything, compiled, lambda: (X,))


@pytest.mark.parametrize(
    "name, value", [("__defaults__", (3,)), ("__code__", (lambda x, power=2: x + power).__code__)]
)
def test_a_reloaded_helper_is_seen(monkeypatch, name, value):
    compiled = assert_same(uses_everything, (X,))
    monkeypatch.setattr(helper, name, value)
    assert_same_call(uses_everything, compiled, lambda: (X,))


def test_globals_are_written_once_a_call(monkeypatch):
    @irjit.jit
    def tick(x):
        global COUNT
        for value in x:
            if value > 1:
                COUNT += 1
        TABLE[0] += 1

    monkeypatch.setitem(globals(), "COUNT", 0)
    monkeypatch.setitem(globals(), "TABLE", np.zeros(2))
    for _ in range(3):
        tick(np.arange(8.0))
    assert (COUNT, TABLE[0]) == (18, 3)


def test_an_argument_may_be_a_global_array_that_is_written(monkeypatch):
    def add(x):
        TABLE[1:] += x[:-1]
        return x.sum()

    monkeypatch.setitem(globals(), "TABLE", np.ones(4))
    compiled = irjit.jit(add)
    assert compiled(np.ones(4)) == 4
    assert compiled(TABLE) == 1 + 3 + 4 + 4


def test_two_objects_may_be_one_on_a_later_call():
    def move(source, target):
        target.value += 1
        return source.value

    one = lambda: (same := types.SimpleNamespace(value=1.0), same)
    two = lambda: (types.SimpleNamespace(value=1.0), types.SimpleNamespace(value=1.0))
    assert_same(move, two, one, two)


def test_a_patched_method_is_seen(monkeypatch):
    class Model:
        def predict(self, x):
            return x + 1

    model, apply = Model(), lambda model, x: model.predict(x)
    compiled = assert_same(apply, lambda: (model, X))
    monkeypatch.setattr(Model, "predict", lambda self, x: x * 5)
    assert_same_call(apply, compiled, lambda: (model, X))
    model.predict = lambda x: -x
    assert_same_call(apply, compiled, lambda: (model, X))


def test_fresh_closures_and_partials_share_one_version():
    compiled = reference_jit(lambda f, g, x: f(x) + g(x))
    kept = []
    for k in np.linspace(1, 2, 6):
        kept += [lambda x, k=k: x * k, functools.partial(np.add, X * k)]
        np.testing.assert_allclose(compiled(*kept[-2:], X), X * (2 * k + 1))
    assert len(compiled.versions) == 2


def test_appending_to_a_growing_list_needs_no_new_version():
    log = []
    compiled = reference_jit(lambda x: log.append(x.sum()))
    for k in range(5):
        compiled(X + k)
    assert log == [6, 10, 14, 18, 22]
    assert len(compiled.versions) == 1


def test_ordinary_functions_need_no_python_on_a_warm_call():
    class Layer:
        BIAS = 0.5

        def __init__(self):
            self.weights = [X, X]

        def __call__(self, x):
            return np.exp(x) * self.weights[1] + self.BIAS

    nested = irjit.jit(functools.partial(helper, power=3))
    compiled = reference_jit(lambda layer, d: (layer(d["x"]), [uses_everything(nested(d["y"][0]))]))
    compiled(Layer(), {"x": X, "y": (X, None)})
    made = compiled.versions[0][1]
    assert not any(isinstance(guard, interface.Holds) for guard in made.guards)
    assert not any(isinstance(x.origin, interface.Call) for x in made.inputs)
    assert not made.effects and "Call(" not in repr(made.result)


def test_jit_inside_a_compiled_function_is_inlined():
    def outer(x):
        @irjit.jit
        def scaled(v):
            return v * x[1]

        return scaled(x) + irjit.jit(helper)(x)

    assert_same(outer, (X,))


def test_a_hundred_shapes_cost_three_compilations():
    def centred(x, w):
        return (x - x.mean(axis=0)) * w

    compiled = reference_jit(centred)
    for n in range(1, 11):
        for m in range(1, 11):
            assert_same_call(centred, compiled, lambda n=n, m=m: (noise(n, m), noise(m)))
    assert len(compiled.versions) <= 3


def test_ints_become_run_time_values_unless_a_use_needs_them():
    compiled = reference_jit(lambda x, axis, k: x.sum(axis)[:k])
    x = noise(5, 6)
    for k in range(6):
        for axis in (0, 1):
            np.testing.assert_allclose(compiled(x, axis, k), x.sum(axis)[:k])
    assert len(compiled.versions) <= 4


def test_a_spec_asks_for_any_size_up_front():
    graph = irjit.jit(lambda x: x.sum(axis=1)).trace(irjit.spec(("n", 3), np.float32)).graph
    assert graph(5, np.ones((5, 3)))[0].tolist() == [3] * 5


def test_the_logger_says_why(caplog):
    compiled = irjit.jit(lambda x: x + 1)
    with caplog.at_level(logging.INFO, "irjit"):
        compiled(X)
        compiled(np.ones(2, np.int8))
    assert "x changed from float64[4] to int8[2]" in caplog.text


def swapped(x):
    return x.astype(x.dtype.newbyteorder())


LAYOUTS = {
    "fortran": lambda: np.asfortranarray(noise(4, 6)),
    "gaps": lambda: noise(8, 18)[::-2, ::3],
    "permuted": lambda: noise(3, 4, 5).transpose(1, 2, 0),
    "byte-swapped": lambda: swapped(noise(4, 6)),
    "unaligned": lambda: np.ones((4, 6), "i1,f8")["f1"],
    "empty": lambda: np.ones((3, 0)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_written_and_viewed(layout):
    def edit(x):
        x[1:] += x[:-1]
        return x, x[::2, 1:], x.T[::-1], x * 2

    assert_same(edit, lambda: (LAYOUTS[layout](),))


def test_changing_strides_share_a_version():
    compiled = reference_jit(lambda x: x * 2)
    for n in range(3, 9):
        column = noise(n, n)[:, 1]
        np.testing.assert_array_equal(compiled(column), column * 2)
    assert len(compiled.versions) == 2


def test_a_method_borrowed_from_another_object_is_seen():
    class Scaled:
        def __init__(self, factor):
            self.factor = factor

        def apply(self, x):
            return x * self.factor

    model, call = Scaled(2.0), lambda model, x: model.apply(x)
    compiled = assert_same(call, lambda: (model, X))
    model.apply = Scaled(3.0).apply
    assert_same_call(call, compiled, lambda: (model, X))
