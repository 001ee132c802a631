"""The transforms on whole top-level graphs, whose arguments and results are flat lists."""

from __future__ import annotations

from collections.abc import Sequence

from irjit.ir import build, ops
from irjit.ir.copier import Copier
from irjit.ir.graph import Graph, Node, at_source, size_nodes
from irjit.ir.sizes import Size
from irjit.ir.types import ArrayType
from irjit.transforms import batching, forward, reverse
from irjit.transforms.dependence import is_inexact, live_nodes
from irjit.transforms.rules import dense, refusal
from irjit.transforms.stabilise import stabilised


def require_differentiable(type: ArrayType, what: str) -> None:
    if type.dtype.kind not in "fc":
        raise refusal(
            f"{what} is of type {type}, and only floats and complex numbers have a derivative",
            "Convert it to float, or leave it out of argnums.",
            TypeError,
        )


def require_real_scalar(type: ArrayType) -> None:
    if type.shape or type.dtype.kind != "f":
        raise refusal(
            f"a gradient needs a real floating-point scalar result, but this one is of type {type}",
            "Reduce it to one number, as with .sum(), or use irjit.jacobian.",
            TypeError,
        )


def grad_graph(graph: Graph, argnums: Sequence[int] = (0,), with_value: bool = False) -> Graph:
    """The graph of the first result's gradients for the parameters `argnums`.

    With `with_value`, all the results of `graph` come first.
    """
    graph = stabilised(_WithoutStores().run(graph))
    inputs, output = [graph.params[k] for k in argnums], graph.results[0]
    with at_source(output.source):
        for k, x in zip(argnums, inputs):
            require_differentiable(x.type, f"parameter {k}")
        require_real_scalar(output.type)
        with Graph() as new:
            params = _same_params(graph, new)
            results, pullback = reverse.vjp(graph, params, inputs, [output])
            found = pullback([build.full(1, (), output.dtype)], selective=False)
            gradients = [dense(x, params[k]) for x, k in zip(found, argnums)]
            return new.finish([*results, *gradients] if with_value else gradients)


def jvp_graph(graph: Graph) -> Graph:
    """Takes a tangent for each inexact parameter too, and gives one for each result too."""
    graph = stabilised(_WithoutStores().run(graph))
    with Graph() as new:
        params = _same_params(graph, new)
        given = [new.param(x.type) if is_inexact(x) else None for x in params]
        results, tangents = forward.jvp(graph, params, given)
        return new.finish([*results, *map(dense, tangents, results)])


def vmap_graph(graph: Graph, axes: Sequence[int | None], size: Size) -> Graph:
    """The graph for `size` examples along `axes` of its parameters, which have static shapes."""
    with Graph() as new:
        params = [
            new.param(
                ArrayType(x.dtype, x.shape if k is None else (*x.shape[:k], size, *x.shape[k:]))
            )
            for x, k in zip(graph.params, axes, strict=True)
        ]
        return new.finish(x.along(0, size) for x in batching.vmap(graph, params, axes, size))


def closed(body: Graph) -> tuple[Graph, list[Node]]:
    """`body` as a top-level graph, and the outer nodes that its first parameters stand for."""
    live = live_nodes(body)
    outer = {x for x in live if x.graph is not body}
    while more := set(size_nodes(tuple((x.type, x.bounds) for x in outer))) - outer:
        outer |= more
    ordered, copier = sorted(outer, key=lambda node: node.key), Copier()
    with Graph() as new:
        for x in ordered:
            copier.copies[x] = new.param(copier.sizes(x.type), bounds=copier.sizes(x.bounds))
        for param in body.params:
            copier.param(param, new)
        for node in body.nodes:
            if node in live:
                copier.copy(node)
        return new.finish(copier[result] for result in body.results), ordered


def _same_params(graph: Graph, new: Graph) -> list[Node]:
    copier = Copier()
    return [copier.param(param, new) for param in graph.params]


class _WithoutStores(Copier):
    """A derivative leaves its arguments unchanged."""

    def visit(self, node: Node) -> Node | Sequence[Node]:
        return () if node.op is ops.STORE else super().visit(node)
