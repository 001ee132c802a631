import cloudpickle
import numba
import numpy as np
import pytest
import scipy.special

import irjit
from irjit import extend
from irjit.extend import ArrayType, elementwise as ew

X = np.linspace(0.1, 2, 12).reshape(3, 4)

dawson = extend.op("dawson", scipy.special.dawsn, lambda x: x, batches=True)


@dawson.defjvp
def dawson_jvp(primals, tangents):
    (x,), (dx,) = primals, tangents
    y = dawson(x)
    return y, (1 - 2 * x * y) * dx


def test_an_op_has_the_same_result_inside_and_outside_compiled_code():
    f = lambda x: dawson(x) + dawson(x[0, 0])
    np.testing.assert_array_equal(irjit.jit(f)(X), f(X), strict=True)
    assert [x.name for x in irjit.jit(f).trace(X).explain().host_calls] == ["dawson"] * 2


def test_an_ops_rule_gives_derivatives_of_any_order():
    y = scipy.special.dawsn(0.5)
    assert irjit.grad(dawson)(0.5) == pytest.approx(1 - y)
    assert irjit.grad(irjit.grad(dawson))(0.5) == pytest.approx(-y - 1)


def test_an_op_without_a_rule_has_no_derivative():
    bare = extend.op("bare", np.sinh, lambda x: x)
    with pytest.raises(irjit.TraceError, match="bare has no rule"):
        irjit.grad(bare)(0.5)


@pytest.mark.parametrize(("batches", "shapes"), [(True, [(3, 4)]), (False, [(4,)] * 3)])
def test_an_op_under_vmap(batches, shapes):
    seen = []

    def extremes(x):
        seen.append(x.shape)
        return x.min(-1), x.argmax(-1)

    rule = lambda x: (ArrayType(x.dtype), ArrayType(np.int64))
    low, where = irjit.vmap(extend.op("extremes", extremes, rule, batches=batches))(X)
    np.testing.assert_array_equal(low, X[:, 0], strict=True)
    np.testing.assert_array_equal(where, [3, 3, 3], strict=True)
    assert seen == shapes


def test_a_type_rule_may_use_run_time_sizes():
    steps = extend.op("steps", np.diff, lambda x: ArrayType(x.dtype, (x.shape[0] - 1,)))
    f = irjit.jit(lambda x: steps(x[x > 1]))
    np.testing.assert_array_equal(f(X), np.diff(X[X > 1]))


def test_a_numba_implementation_is_called_natively():
    sums = extend.op("sums", numba.njit(lambda x: np.cumsum(x)), lambda x: x)
    f = irjit.jit(lambda x: sums(x) * 2)
    np.testing.assert_array_equal(f(X[0]), np.cumsum(X[0]) * 2)
    assert not f.trace(X[0]).explain().host_calls
    with pytest.raises(TypeError, match="its type rule says"):
        f(X)


def test_a_result_that_breaks_the_type_rule_is_an_error():
    with pytest.raises(TypeError, match=r"first gave f64\[4\], but its type rule says f64\[3, 4\]"):
        irjit.jit(extend.op("first", lambda x: x[0], lambda x: x))(X)
    with pytest.raises(TypeError, match="Return ArrayType"):
        irjit.jit(extend.op("odd", np.sin, lambda x: x.shape))(X)


def test_two_ops_of_one_name_stay_apart():
    for function in (np.sin, np.cos):
        op = extend.op("same", function, lambda x: x)
        np.testing.assert_array_equal(irjit.jit(op)(X), function(X))


@extend.rewrite(ew.LOG)
def log_of_exp(node):
    (inner,) = node.operands
    return inner.operands[0] if inner.op is ew.EXP else None


def round_trips(x):
    for _ in range(x.size * 100):
        x = np.log(np.exp(x)) + 1
    return x


def test_a_rewrite_applies_inside_loops_and_only_where_asked():
    x = np.array([1000.0, 1.0])
    rewritten = extend.with_rewrites(round_trips, log_of_exp)
    np.testing.assert_array_equal(rewritten(x), x + 200)
    assert irjit.jit(round_trips)(x)[0] == np.inf
    np.testing.assert_array_equal(irjit.grad(lambda x: rewritten(x).sum())(x), [1, 1])


def test_a_rewrite_outside_grad_sees_the_gradient():
    flip = extend.rewrite(ew.COS)(lambda node: -node)
    assert extend.with_rewrites(irjit.grad(np.sin), flip)(0.0) == -1


def test_an_op_and_a_rewritten_function_pickle():
    f = extend.with_rewrites(lambda x: dawson(np.log(np.exp(x))), log_of_exp)
    assert cloudpickle.loads(cloudpickle.dumps(irjit.grad(f)))(1000.0) == irjit.grad(dawson)(1000.0)


def test_a_rewritten_function_still_writes_to_its_arguments():
    def f(x):
        x[0] = np.log(np.exp(x[1]))

    x = np.array([0.0, 1000.0])
    extend.with_rewrites(f, log_of_exp)(x)
    assert x[0] == 1000


def test_a_rewrite_must_keep_the_type():
    narrow = extend.rewrite(ew.EXP)(lambda node: extend.build.cast(node, np.dtype("f4")))
    with pytest.raises(TypeError, match="Return a node of that type"):
        extend.with_rewrites(np.exp, narrow)(X)
