"""Each pass alone, on graphs built by hand."""

import numpy as np
import pytest

from irjit.ir import build, elementwise as ew, ops, sizes
from irjit.ir.graph import Graph
from irjit.ir.index_map import IndexMap
from irjit.ir.source import Failure
from irjit.ir.types import FLOAT64, INDEX, ArrayType
from irjit.ir.verify import verify
from irjit.passes.cse import ShareSubexpressions
from irjit.passes.dead_code import remove_dead_code
from irjit.passes.folding import fold_constants
from irjit.passes.fusion import choose_stored
from irjit.passes.hoisting import hoist_invariants
from irjit.passes.in_place import Liveness
from irjit.passes.memory_plan import share_blocks
from irjit.passes.rewriting import rewrite
from irjit.passes.shapes import infer_shapes
from irjit.passes.simplify import simplify

VECTOR = ArrayType(FLOAT64, (100,))
FIRST = IndexMap.identity((100,)).pick(0, 0)
ODD_VALUES = np.resize([np.nan, np.inf, -0.0, 0.0, 5e-324, -3.5], 100)


def graph_of(function, type=VECTOR):
    with Graph() as graph:
        return graph.finish(function(graph.param(type, "x")))


def after(rule, graph):
    result = remove_dead_code(rewrite(graph, [rule]))
    verify(result)
    return result


def names(nodes):
    return [node.op.name for node in nodes if node.op not in (ops.PARAM, ops.CONST, ops.RESULT)]


def test_shape_inference_removes_a_check_that_bounds_prove():
    def checked(limit):
        def step(i, total):
            build.check(build.size_value(i) < limit, Failure(IndexError, "out of range"))
            return [total + 1]

        return graph_of(lambda x: build.loop(100, [x], step))

    assert "check" not in names(after(infer_shapes, checked(100)).walk())
    assert "check" in names(after(infer_shapes, checked(99)).walk())


def test_a_size_that_folds_to_a_constant_makes_its_types_static():
    def zeros(x):
        length = build.as_length(build.const(3, INDEX) * 2)
        return [build.full(0, (length,), FLOAT64)]

    graph = graph_of(zeros)
    assert not sizes.is_static(graph.results[0].shape)
    assert rewrite(graph, [fold_constants, infer_shapes]).results[0].shape == (6,)


def test_folding_computes_constants():
    graph = after(fold_constants, graph_of(lambda x: [ew.SQRT(build.const([4.0, 9.0]) * 4)]))
    assert names(graph.nodes) == []
    np.testing.assert_array_equal(graph(ODD_VALUES)[0], [4, 6])


def test_cse_shares_equal_nodes_but_not_zeros_of_different_sign():
    graph = after(ShareSubexpressions(), graph_of(lambda x: [x + 0.0, x + 0.0, x + -0.0]))
    assert graph.results[0] is graph.results[1] is not graph.results[2]


def test_cse_does_not_reach_into_another_branch():
    def branches(x):
        return build.cond(build.view(x, FIRST) > 0, lambda: [x * 2], lambda: [x * 2 + 1])

    assert names(after(ShareSubexpressions(), graph_of(branches)).walk()).count("mul") == 2


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x: x * 1, []),
        (lambda x: x - 0.0, []),
        (lambda x: ew.NEG(-x), []),
        (lambda x: x / 4, ["mul"]),
        (lambda x: x / 3, ["div"]),
        (lambda x: x + 0.0, ["add"]),
        (lambda x: x * 0, ["mul"]),
        (lambda x: x - x, ["sub"]),
    ],
)
def test_simplification_keeps_every_bit(function, left):
    graph = graph_of(lambda x: [function(x)])
    simpler = after(simplify, graph)
    assert names(simpler.nodes) == left
    assert simpler(ODD_VALUES)[0].tobytes() == graph(ODD_VALUES)[0].tobytes()


def test_hoisting_moves_an_invariant_but_not_a_read_that_may_be_out_of_range():
    def looped(x):
        where = ops.as_size(build.cast(build.view(x, FIRST), INDEX))
        return build.loop(5, [x], lambda i, y: [y + ew.EXP(x) + build.pick(x, 0, where)])

    graph = after(hoist_invariants, graph_of(looped))
    assert "exp" in names(graph.nodes)
    assert names(graph.results[0].operands[0].attrs["body"].nodes) == ["add", "view", "add"]


def test_dead_code_drops_an_unused_carry_and_keeps_a_check():
    def looped(x):
        build.check(build.view(x, FIRST) > 0, Failure(ValueError, "not positive"))
        return build.loop(5, [x, x], lambda i, a, b: [a + 1, ew.EXP(b)])[:1]

    left = names(remove_dead_code(graph_of(looped)).walk())
    assert "check" in left and "exp" not in left


@pytest.mark.parametrize(("can_fail", "stores"), [(False, 1), (True, 2)])
def test_a_store_is_dead_unless_an_error_could_show_it(can_fail, stores):
    def twice(x):
        ops.STORE(x, x + 1)
        if can_fail:
            build.check(build.view(x, FIRST) > 0, Failure(ValueError, "not positive"))
        ops.STORE(x, x + 2)
        return []

    assert names(remove_dead_code(graph_of(twice)).nodes).count("store") == stores


def test_fusion_stores_a_costly_value_used_twice_and_recomputes_a_cheap_one():
    def normalised(make):
        def function(x):
            y = make(x)
            return [y / build.reduce(y, [0], ew.ADD)]

        graph = graph_of(function)
        return names(node for node in graph.nodes if node in choose_stored(graph))

    assert normalised(ew.EXP) == ["exp", "reduce", "div"]
    assert normalised(lambda x: x + 1) == ["reduce", "div"]


@pytest.mark.parametrize("is_read_later", [False, True])
def test_an_update_is_in_place_unless_its_base_is_read_later(is_read_later):
    def function(x):
        base = ops.CUMULATIVE(x, axis=0, combine=ew.ADD)
        new = build.update(base, FIRST, build.const(1.0))
        return [new, new + base] if is_read_later else [new]

    graph = graph_of(function)
    update = graph.results[0]
    liveness = Liveness(graph, choose_stored(graph))
    assert liveness.is_last_reader(update, update.operands[0]) != is_read_later


def test_memory_is_shared_only_between_lifetimes_that_do_not_meet():
    lifetimes = {"a": (0, 1), "b": (1, 2), "c": (2, 3), "d": (3, 4)}
    block, capacities = share_blocks(lifetimes, {"a": 64, "b": 128, "c": 256, "d": 64})
    assert block["a"] == block["c"] != block["b"] == block["d"]
    assert sorted(capacities) == [128, 256]


def test_the_verifier_refuses_a_value_from_a_finished_branch():
    def leaking(x):
        inner = []
        build.cond(build.view(x, FIRST) > 0, lambda: inner.append(x + 1) or inner, lambda: [x])
        return [inner[0] * 2]

    with pytest.raises(ops.IRError, match="in scope"):
        verify(graph_of(leaking))
