import numpy as np
import pytest

import irjit
from irjit import pipeline
from irjit.ir import elementwise as ew
from irjit.ir.copier import Copier

X = np.array([-1.0, 0.0, 4.0])


def line_of(function, offset):
    return function.__code__.co_firstlineno + offset


def test_a_checked_call_takes_effect_once(capsys):
    class Model:
        steps = 0.0

    def step(model, x, rng):
        x += rng.standard_normal(3)
        model.steps += 1
        print("stepped")
        return x.sum(), x[1:]

    outcomes = []
    for function in (step, irjit.jit(step, check=True)):
        model, x, rng = Model(), X.copy(), np.random.default_rng(0)
        totals = [function(model, x, rng)[0] for _ in range(2)]
        outcomes.append((totals, model.steps, list(x), rng.random(), capsys.readouterr().out))
    assert outcomes[0] == outcomes[1]


def test_a_checked_call_raises_what_the_plain_one_does():
    with pytest.raises(IndexError):
        irjit.jit(lambda x, i: x[i], check=True)(X, np.array([7]))


class SineToCosine(Copier):
    def visit(self, node):
        return ew.COS(self[node.operands[0]]) if node.op is ew.SIN else super().visit(node)


def wave(x):
    y = np.exp(x)
    z = np.sin(y)
    return z * 2


def test_a_check_names_the_pass_at_fault(monkeypatch):
    optimize = pipeline.optimize

    def with_a_faulty_pass(graph, observe=None):
        graph = SineToCosine().run(optimize(graph, observe))
        if observe:
            observe("faulty", graph)
        return graph

    monkeypatch.setattr(pipeline, "optimize", with_a_faulty_pass)
    with pytest.raises(irjit.CheckError, match=r"wave: result is .* at \[0\].*pass 'faulty'"):
        irjit.jit(wave, check=True)(X)


def test_a_check_names_the_kernel_at_fault(monkeypatch):
    generate = pipeline.generate
    monkeypatch.setattr(pipeline, "generate", lambda g, t: generate(SineToCosine().run(g), t))
    with pytest.raises(irjit.CheckError, match=f"kernel .* sin for .*:{line_of(wave, 2)}"):
        irjit.jit(wave, check=True)(X)


def nan_error(function, *arguments):
    with irjit.debug_nans(), pytest.raises(FloatingPointError) as caught:
        function(*arguments)
    return " ".join([str(caught.value), *caught.value.__notes__])


def test_debug_nans_names_the_line_whose_nan_reaches_the_result():
    def f(x):
        harmless = np.where(x > 0, np.log(x), 0.0)
        root = np.sqrt(x)
        return (root + harmless).sum()

    compiled = irjit.jit(f)
    assert np.isnan(compiled(X))
    message = nan_error(compiled, X)
    assert "sqrt" in message and f"line {line_of(f, 2)}," in message
    assert np.isnan(compiled(X))


def test_debug_nans_looks_inside_loops_and_at_writes():
    def f(x):
        y = np.ones(3)
        for _ in range(500):
            y = np.log(y + 0.9)
            y = y * 0.1 - 1
        x[:] = y

    assert f"line {line_of(f, 3)}," in nan_error(irjit.jit(f), X.copy())


def test_debug_nans_names_the_line_whose_derivative_made_it():
    def f(x):
        y = x * 2
        return np.sum(np.abs(y) ** y + (y + 1) ** y)

    x = np.array([-1.0])  # a negative base has a whole power, but no derivative by it
    assert np.isfinite(f(x))
    assert f"line {line_of(f, 2)}," in nan_error(irjit.grad(f), x)


def test_debug_nans_lets_a_given_nan_through():
    with irjit.debug_nans():
        result = irjit.jit(lambda x: x * 2)(np.array([np.nan, 1.0]))
    np.testing.assert_array_equal(result, [np.nan, 2.0])
