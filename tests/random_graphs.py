"""Random smooth graphs with views, writes, indices, loops, branches and run-time sizes."""

import random

import numpy as np

from irjit.ir import build, elementwise as ew, ops, sizes
from irjit.ir.graph import Graph, nested_graph
from irjit.ir.index_map import IndexMap
from irjit.ir.types import FLOAT64, INDEX, ArrayType
from irjit.transforms.wrappers import CHECKPOINT

N = 4
MATRIX = IndexMap.identity((N, N))


def random_graph(seed, length=5):
    """`(matrix, vector, indices) -> scalar`. Paths depend on the integer indices alone."""
    with Graph() as graph:
        matrix = graph.param(ArrayType(FLOAT64, (N, N)), "matrix")
        vector = graph.param(ArrayType(FLOAT64, (N,)), "vector")
        indices = graph.param(ArrayType(INDEX, (N,)), "indices")
        writer = Writer(random.Random(seed), indices, [matrix], [vector], [], depth=0)
        matrix, vector = writer.block(length)
        return graph.finish([total(ew.SIN(matrix)) + total(vector * vector)])


def random_arguments(seed):
    rng = np.random.default_rng(seed)
    return [rng.uniform(-1, 1, (N, N)), rng.uniform(-1, 1, N), rng.integers(N, size=N)]


def total(x):
    return build.reduce(x, range(x.ndim), ew.ADD)


class Writer:
    def __init__(self, rng, indices, matrices, vectors, positions, depth):
        self.rng, self.indices, self.depth = rng, indices, depth
        self.matrices, self.vectors, self.positions = matrices, vectors, positions

    def block(self, length):
        for _ in range(length):
            nested = [self.loop, self.loop, self.scan, self.branch, self.grow, self.checkpoint]
            simple = [self.arithmetic, self.product, self.write, self.scatter, self.ragged]
            simple += [self.fold, self.join, self.write]
            for made in self.rng.choice(simple + nested * (self.depth < 2))():
                (self.matrices if made.ndim == 2 else self.vectors).append(made)
        return self.matrices[-1], ew.TANH(self.vectors[-1] + self.vector())

    def inner(self, matrices=(), vectors=(), positions=()):
        scope = self.matrices + [*matrices], self.vectors + [*vectors]
        return Writer(self.rng, self.indices, *scope, self.positions + [*positions], self.depth + 1)

    def position(self):
        if self.positions and self.rng.random() < 0.7:
            return self.rng.choice(self.positions)
        if self.rng.random() < 0.5:
            return self.rng.randrange(N)
        return ops.ASSUME(build.pick(self.indices, 0, self.rng.randrange(N)), bounds=(0, N - 1)).dim

    def matrix(self):
        matrix = self.rng.choice(self.matrices[-3:])
        return build.transpose(matrix, self.rng.choice([(0, 1), (0, 1), (1, 0)]))

    def vector(self):
        vector = self.rng.choice(self.vectors[-3:])
        return self.rng.choice(
            [
                lambda: vector,
                lambda: vector,
                lambda: build.slice_axis(vector, 0, N - 1, N, -1),
                lambda: build.pick(self.matrix(), 0, self.position()),
                lambda: ops.GATHER(vector, self.indices),
                lambda: ops.GATHER(self.matrix(), ops.IOTA(length=N), self.indices),
                lambda: build.broadcast(build.pick(vector, 0, self.position()), (N,)),
                lambda: build.slice_axis(build.reshape(self.matrix(), (N * N,)), 0, 1, N, 3),
            ]
        )()

    def arithmetic(self):
        a, b = self.rng.choice([self.vector, self.matrix])(), self.vector()
        formulas = [
            lambda: ew.SIN(a) * b,
            lambda: a / (2 + b * b),
            lambda: ew.LOG(1 + ew.EXP(a - b)),
            lambda: ew.SELECT(self.indices > 1, a * a, ew.COS(b)),
        ]
        return [self.rng.choice(formulas)()]

    def product(self):
        column = build.reshape(self.vector(), (N, 1))
        if self.rng.random() < 0.5:
            return [ew.TANH(build.reshape(ops.MATMUL(self.matrix(), column), (N,)))]
        return [ew.TANH(ops.MATMUL(self.matrix(), self.matrix()))]

    def write(self):
        place = MATRIX.pick(self.rng.randrange(2), self.position())
        combine = self.rng.choice([None, None, ew.ADD, ew.MUL])
        return [build.update(self.matrices[-1], place, ew.SIN(self.vector()), combine)]

    def scatter(self):
        combine = self.rng.choice([None, ew.ADD, ew.MUL])
        return [ops.SCATTER(self.vector(), ew.COS(self.vector()), self.indices, combine=combine)]

    def ragged(self):
        part = build.slice_axis(self.vector(), 0, 0, self.position())
        return [self.vector() * ew.COS(total(ew.EXP(ew.SIN(part))))]

    def fold(self):
        x, axis = ew.SIN(self.matrix()), self.rng.randrange(2)
        combine = self.rng.choice([ew.ADD, ew.MUL])
        if self.rng.random() < 0.5:
            return [ops.CUMULATIVE(x, axis=axis, combine=combine)]
        return [build.reduce(x, [axis], combine)]

    def join(self):
        x = ew.SIN(self.vector())
        head, tail = build.slice_axis(x, 0, 0, 1), build.slice_axis(x, 0, 2, 2)
        return [build.concat([tail, ew.COS(head), head])]

    def count(self):
        return self.rng.choice([lambda: N, lambda: 2, self.position])()

    def loop(self):
        count, limit = self.count(), self.position()

        def step(i, going, matrix, vector):
            going = build.size_value(i) < build.size_value(limit)
            return going, *self.inner([matrix], [vector], [i]).block(2)

        inits = [build.const(True), self.matrices[-1], self.vector()]
        return build.loop(count, inits, step, conditional=self.rng.random() < 0.4)[1:]

    def scan(self):
        def step(i, state, rows):
            row = N - 1 - i if backwards else i
            _, state = self.inner([], [state], [row]).block(2)
            return state, build.update(rows, MATRIX.pick(0, row), state)

        backwards = self.rng.random() < 0.5
        return build.loop(N, [self.vector(), ops.EMPTY(type=self.matrices[0].type)], step)

    def branch(self):
        taken = build.size_value(self.position()) < 2
        lengths = self.rng.randrange(3), self.rng.randrange(3)
        return build.cond(taken, *(lambda n=n: self.inner().block(n) for n in lengths))

    def grow(self):
        count, first = self.count(), build.reshape(self.vector(), (1, N))
        body, index = build.loop_body(count)
        with body:
            length = body.param(ArrayType(INDEX), bounds=(1, sizes.MAX_SIZE))
            rows = body.param(ArrayType(FLOAT64, (length.dim, N)))
            last = build.pick(rows, 0, length.dim - 1)
            _, row = self.inner([], [last], [index.dim]).block(1)
            grown = build.concat([rows, build.reshape(row, (1, N))])
            body.finish([build.size_value(length.dim + 1), grown])
        loop = ops.LOOP(build.size_value(1), first, body=body, count=count, conditional=False)
        return [build.reduce(ew.SIN(loop.results[1]), [0], ew.ADD)]

    def checkpoint(self):
        with nested_graph() as body:
            body.finish(self.inner().block(2))
        return CHECKPOINT(body=body).results
