"""Generated programs with loops, branches, views and writes, against plain Python."""

import linecache

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st
from reference import reference_jit
from whole_calls import assert_same_call, noise

import irjit
from irjit.frontend.python import loops

ARRAYS, NUMBERS = ["a", "b", "c", "d"], ["s", "t"]
STATEMENTS = [
    "{A} = {B} * 0.5 + {N}",
    "{A} = {B}",
    "{A} = {B}.copy()",
    "{A} = {B}[::-1]",
    "{A}, {B} = {B}, {A}",
    "{A} += TABLE * GAIN",
    "{A}[1:] -= {B}[:-1] / 4",
    "{A}[{I}] = {N} + 1",
    "{A}[{I}], {B}[0] = {B}[0], {A}[{I}]",
    "{A}[:{I}] *= 0.5",
    "{A}[{A} > 1] = 1",
    "{N} = {M} * 0.5 + {A}[{I}]",
    "{N} = max({M}, {A}.sum() / 8)",
    "{N} += 1",
    "{N} = 0.25",
    "k += 1",
    "k = int({A}.argmax())",
    "log.append({N})",
]
TESTS = ["{A}[{I}] > 0", "{N} < {M}", "k % 2", "{A}[0] > 0 and {N} < 1", "not {A}.sum() > 0"]


@st.composite
def filled(draw, templates, indices):
    names = {"A": ARRAYS, "B": ARRAYS, "N": NUMBERS, "M": NUMBERS, "I": ["k", "-1", *indices]}
    values = {key: draw(st.sampled_from(options)) for key, options in names.items()}
    return draw(st.sampled_from(templates)).format(**values)


@st.composite
def blocks(draw, depth=0, indices=()):
    lines = []
    for _ in range(draw(st.integers(1, 3 - depth // 2))):
        kind = draw(st.sampled_from(["plain"] * (1 + depth) + ["for", "while", "if", "exit"]))
        test, index = draw(filled(TESTS, indices)), f"i{depth}"
        if kind == "exit":
            jumps = ["break", "continue"] * 2 * bool(indices) + ["return a, s, log"]
            lines += [f"if {test}:", f"    {draw(st.sampled_from(jumps))}"]
        elif kind == "plain" or depth == 2:
            lines.append(draw(filled(STATEMENTS, indices)))
        elif kind == "if":
            for head in (f"if {test}:", "else:")[: draw(st.integers(1, 2))]:
                lines += [head, *(f"    {x}" for x in draw(blocks(depth + 1, indices)))]
        else:
            counted = [f"{index} = -1", f"while {index} + 1 < n:", f"    {index} += 1"]
            lines += [f"for {index} in range(n):"] if kind == "for" else counted
            lines += [f"    {x}" for x in draw(blocks(depth + 1, (*indices, index)))]
    return lines


def defined(lines):
    start = ["c, d, s, t, k, log = a * 2, np.ones(6), 0, 0.5, 0, []"]
    body = [*start, *lines, "return a, b, c, d, s, t, k, log"]
    text = "def program(a, b, n):\n" + "".join(f"    {line}\n" for line in body)
    name, namespace = f"<generated {hash(text)}>", {"np": np, "GAIN": 0.5, "TABLE": noise(6)}
    linecache.cache[name] = (len(text), None, text.splitlines(True), name)
    exec(compile(text, name, "exec"), namespace)
    return namespace["program"]


def overlapping():
    whole = noise(8)
    return whole[:6], whole[2:], 3


def check(lines, jit, trips, fresh=False):
    """With `fresh`, each count of trips is compiled by itself, and so is a constant."""
    program = defined(lines)
    compiled = jit(program)
    for n in trips:
        compiled = jit(program) if fresh else compiled
        assert_same_call(program, compiled, lambda n=n: (noise(6, seed=n), noise(6, seed=9), n))
    program.__globals__.update(GAIN=-2.0)
    program.__globals__["TABLE"][0] = 3
    assert_same_call(program, compiled, lambda: (a := noise(6), a, 2))
    assert_same_call(program, compiled, overlapping)


def examples(count):
    return settings(
        max_examples=count, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
    )


@pytest.mark.parametrize("unrolled", [False, True])
@examples(12)
@given(lines=blocks())
def test_generated_program_has_its_plain_outcome(unrolled, lines):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loops, "is_unrolled", lambda run, loop: unrolled)
        check(lines, reference_jit, (0, 1, 4, 2) if unrolled else (2, 0, 1, 6), fresh=unrolled)


@examples(4)
@given(lines=blocks())
def test_generated_program_compiles_natively(lines):
    check(lines, irjit.jit, (5, 0, 1, 2, 6))
