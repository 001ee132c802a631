"""Turns a loop whose trips are independent into operations on whole arrays.

Those then get vectors, threads and fusion like any others, and each element keeps its bits.
"""

from __future__ import annotations

from collections.abc import Sequence

from irjit.ir import build, elementwise as ew, ops, sizes
from irjit.ir.copier import Copier
from irjit.ir.graph import Graph, Node, size_nodes
from irjit.ir.index_map import IndexMap
from irjit.ir.sizes import Size
from irjit.passes.branches import as_select
from irjit.transforms.batching import Batcher
from irjit.transforms.batching_rules import Batch
from irjit.transforms.dependence import dependent_nodes

_FEWEST_TRIPS = 8
_LARGEST_INTERMEDIATE = 1 << 26  # elements over all trips, in case it cannot be fused
_SHRINKING = (ops.REDUCE, ops.MATMUL)
_PLAIN = (ops.PARAM, ops.CONST, ops.IOTA, ops.SIZE, ops.VIEW, ops.UPDATE, ops.CONCAT, ops.GATHER)


def widen_loops(graph: Graph) -> Graph:
    def may_change(node: Node) -> bool:
        is_inner_branch = node.op is ops.COND and node.graph is not graph and not node.effect
        return is_inner_branch or (node.op is ops.LOOP and _can_widen(**node.attrs))

    return _Widener().run(graph) if any(map(may_change, graph.walk())) else graph


class _Widener(Copier):
    def visit(self, node: Node) -> Node | Sequence[Node]:
        if node.op is ops.COND:
            bodies = [self.body(body) for body in node.bodies]
            predicate = self[node.operands[0]]
            selected = as_select(predicate, *bodies)
            return selected or build.join_branches(predicate, bodies, [x.results for x in bodies])
        if node.op is not ops.LOOP:
            return super().visit(node)
        inits, attrs = [self[x] for x in node.operands], self.attrs(node)
        body, count = attrs["body"], attrs["count"]
        if not _can_widen(**attrs):
            return ops.LOOP(*inits, **attrs).results
        trips = sizes.maximum(count, 0)
        return _Trips(body, trips).inline(body, [ops.IOTA(length=trips), *inits])


def _versions(body: Graph) -> list[list[Node]] | None:
    """For each carry, the updates that lead from its parameter to its result."""
    chains = []
    for param, result in zip(body.params[1:], body.results):
        chain = [result]
        while chain[-1].op is ops.UPDATE and chain[-1].graph is body:
            chain.append(chain[-1].operands[0])
        if chain[-1] is not param:
            return None
        chains.append(chain)
    return chains


def _can_widen(body: Graph, count: Size | None, conditional: bool) -> bool:
    index, chains = body.params[0], _versions(body)
    if not chains or count is None or conditional or sizes.known_lt(count, _FEWEST_TRIPS):
        return False
    versions = {version for chain in chains for version in chain}
    if not all(_is_widenable(node, index, versions) for node in body.nodes):
        return False
    if any(node.op in _SHRINKING for node in body.nodes):
        made = (x for x in body.nodes if x not in versions and x.op not in (ops.VIEW, ops.CONST))
        if not all(sizes.known_le(x.type.size * count, _LARGEST_INTERMEDIATE) for x in made):
            return False
    for chain in chains:
        users = [user for version in chain for user in body.nx.successors(version)]
        writes = [x.attrs["map"] for x in chain[:-1]]
        reads = [x.attrs["map"] for x in users if x.op is ops.VIEW]
        if not any(_owns_a_slab(axis, index, writes, reads) for axis in range(chain[0].ndim)):
            return False
    return True


def _is_widenable(node: Node, index: Node, versions: set[Node]) -> bool:
    if not (isinstance(node.op, ew.Elementwise) or node.op in _PLAIN or node.op in _SHRINKING):
        return False
    if node.op.may_diverge or any(v.graph is index.graph for v in size_nodes(node.type)):
        return False
    is_access = node.op is ops.VIEW or node in versions
    if not versions.isdisjoint(node.operands[is_access:]):
        return False
    if "map" not in node.attrs:
        return True
    map = node.attrs["map"]
    if not any(v.graph is index.graph for v in node.sizes):
        return True
    is_affine = all(sizes.slope(offset, index) is not None for offset in map.offsets)
    is_shared = node.operands[0].graph is not index.graph or node.operands[0] in versions
    others = [v for v in node.sizes if v.graph is index.graph and v is not index]
    return (
        is_affine and is_shared and is_access and not others and index not in size_nodes(map.steps)
    )


def _owns_a_slab(axis: int, index: Node, writes: list[IndexMap], reads: list[IndexMap]) -> bool:
    """Whether, along `axis`, no trip touches what another writes."""
    if not writes or any(step[axis] != 0 for map in writes for step in map.steps):
        return False
    first = writes[0].offsets[axis]
    stride = sizes.slope(first, index)
    if not isinstance(stride, int) or stride == 0:
        return False
    another = {index: sizes.Variable("trip", index.bounds).dim}
    shifts = []
    for map in (*writes, *reads):
        place = map([sizes.Variable("i", (0, n - 1)).dim for n in map.shape])[axis]
        if isinstance(place - first, int):
            shifts.append(sizes.lowest(place - first))
        elif map in writes or not all(
            sizes.known_different(sizes.substitute(place, another.get), write.offsets[axis])
            for write in writes
        ):
            return False
    return max(shifts) - min(shifts) < abs(stride)


class _Trips(Batcher):
    """Batches a body over its trips. The carries are shared: each trip has its own slab."""

    def __init__(self, body: Graph, count: Size) -> None:
        self.index = body.params[0]
        self.versions = {version for chain in _versions(body) or () for version in chain}
        varying = dependent_nodes(body, body.params)
        super().__init__(varying - self.versions, count)
        self.axes[self.index] = 0

    def visit(self, node: Node) -> Node | Sequence[Node]:
        is_shared = node.operands and node.operands[0] not in self.varying
        if (
            "map" not in node.attrs
            or not is_shared
            or not (node in self.versions or node in self.varying)
        ):
            return super().visit(node)
        if node.op is ops.UPDATE and node not in self.versions:
            return super().visit(node)
        map, base = node.attrs["map"], self[node.operands[0]]
        steps, offsets = (
            zip(*(sizes.split(x, self.index) for x in map.offsets)) if map.offsets else ((), ())
        )
        wide = IndexMap((self.size, *map.shape), offsets, (steps, *map.steps))
        if node.op is ops.UPDATE:
            return build.update(base, wide, self.at(node.operands[1]), node.attrs["combine"])
        self.bind(node, Batch(build.view(base, wide), 0))
        return self[node]
