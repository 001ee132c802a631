import gc
import inspect
import traceback
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import irjit
from irjit import config
from irjit.runtime import loader

X = np.arange(8.0)


def add(a, b=1.0):
    """The sum."""
    return a + b


@pytest.fixture
def libraries(monkeypatch):
    """A weak reference to the machine code of each compile."""
    irjit.jit(add)(X)  # loads the runtime's own code
    made, original = [], loader.Library.__init__

    def record(self, *arguments):
        made.append(weakref.ref(self))
        original(self, *arguments)

    monkeypatch.setattr(loader.Library, "__init__", record)
    return made


def test_jit_keeps_the_name_the_docstring_and_the_signature():
    f = irjit.jit(add)
    assert (f.__name__, f.__doc__, f.__module__) == ("add", "The sum.", add.__module__)
    assert inspect.signature(f) == inspect.signature(add)


def test_a_method_gets_its_instance():
    class Scaler:
        factor = 3.0

        @irjit.jit
        def scale(self, x):
            return x * self.factor

    np.testing.assert_array_equal(Scaler().scale(X), X * 3)


def test_a_jitted_function_is_inlined_into_another(libraries):
    inner = irjit.jit(add)
    np.testing.assert_array_equal(irjit.jit(lambda x: inner(x, b=x) * 2)(X), X * 4)
    assert len(libraries) == 1


def test_threads_that_miss_together_compile_once(libraries):
    f = irjit.jit(add)
    with ThreadPoolExecutor(4) as executor:
        assert all((result == X + 1).all() for result in executor.map(f, [X] * 40))
    assert len(libraries) == 1


def test_a_change_of_settings_recompiles_once(libraries):
    f = irjit.jit(add)
    for _ in range(2):
        f(X)
        with config.override(fastmath=True):
            f(X)
        with config.override(num_threads=1):
            f(X)
    assert len(libraries) == 2


def test_the_least_recently_used_version_is_dropped(libraries):
    f = irjit.jit(add)
    with config.override(max_versions=2):
        for dtype in ("f4", "f8", "f4", "i4", "f4"):
            f(X.astype(dtype))
    assert [library() is not None for library in libraries] == [True, False, True]


def test_a_dropped_function_frees_its_code(libraries):
    irjit.jit(add)(X)
    gc.collect()
    assert [library() for library in libraries] == [None]


def test_disabling_runs_plain_python_even_after_a_compile(libraries):
    f = irjit.jit(add)
    f(X)
    with config.override(disable=True):
        np.testing.assert_array_equal(f(X.astype("f4")), X + 1)
        assert f("a", "b") == "ab"
    assert len(libraries) == 1


@pytest.mark.parametrize(
    "error, argument", [(IndexError, np.array([99])), (ValueError, np.zeros(3, int))]
)
def test_a_traceback_names_the_user_s_line_and_hardly_any_of_ours(error, argument):
    def faulty(x, indices):
        return x[indices] + x

    with pytest.raises(error) as caught:
        irjit.jit(faulty)(X, argument)
    lines = "".join(traceback.format_exception(caught.value)).splitlines()
    assert len(lines) <= 16
    assert any(f"line {faulty.__code__.co_firstlineno + 1}" in line for line in lines)


@pytest.mark.parametrize(
    "call, error",
    [(lambda: irjit.jit(3), TypeError), (lambda: irjit.jit(device="tpu"), ValueError)],
)
def test_bad_arguments_to_jit_are_refused(call, error):
    with pytest.raises(error):
        call()


def test_a_trace_shows_each_stage():
    trace = irjit.jit(add).trace(X)
    assert "add" in str(trace.graph) and "add" in str(trace.optimized)
    assert "fadd" in trace.llvm() and "fadd" in trace.llvm(optimized=True)
    assert "run:" in trace.assembly()


@pytest.mark.skipif(not loader.IS_X86, reason="needs an x86 host")
@pytest.mark.parametrize("cpu, register", [("sse2", "xmm"), ("avx2", "ymm"), ("avx512", "zmm")])
def test_a_forced_target_decides_the_vector_width(cpu, register):
    with config.override(cpu=cpu):
        assembly = irjit.jit(add).trace(np.ones(1000)).assembly()
    assert max(name for name in ("xmm", "ymm", "zmm") if name in assembly) == register


def test_memory_is_flat_over_a_million_warm_calls(resident_bytes):
    f = irjit.jit(lambda x, k: (x * k, {"total": x.sum()}))
    f(X, 2.0)
    before = resident_bytes()
    for _ in range(1_000_000):
        f(X, 2.0)
    assert resident_bytes() - before < 2**20


def test_memory_is_flat_over_functions_compiled_and_dropped(resident_bytes):
    def compile_and_drop(count):
        for k in range(count):
            irjit.jit(add)(X, k)
            if k % 25 == 24:
                gc.collect()
        gc.collect()
        return resident_bytes()

    with config.override(cache_bytes=0):
        before = compile_and_drop(50)
        assert compile_and_drop(100) - before < 2**20
