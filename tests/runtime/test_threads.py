import multiprocessing
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from handwritten import vector_function

from irjit import config
from irjit.codegen.assembler import INT32, POINTER, Function
from irjit.ir.types import FLOAT64, INDEX
from irjit.runtime import cores


def marking(regions=1, microseconds=0):
    """Each task adds 1 to its element, and 1000 times its worker's number in the first region."""

    def body(f, call, size, x, out):
        task = Function(f.module)
        data, index, worker = map(task.parameter, (POINTER, INDEX, INDEX))
        element = task.offset(data, index, FLOAT64)
        old = task.load(element, FLOAT64)
        task.store(old + 1.0 + task.select(old.eq(0), worker * 1000, 0).to(FLOAT64), element)
        if microseconds:
            task.call("usleep", INT32, task.const(microseconds, INT32))
        task.ret()
        f.call("irjit_release_gil", None, call)
        f.call("memset", POINTER, out, f.const(0, INT32), size * 8)
        with f.range(0, regions):
            f.call("irjit_parallel", None, f.symbol(task.define("task")), out, size)

    return vector_function(body)


def workers_used(calls=200):
    """On a busy machine a worker may miss a whole call, so this waits for a second to join."""
    f, seen = marking(microseconds=2000), set()
    for _ in range(calls):
        seen.update(f(np.ones(24)) // 1000)
        if len(seen) > 1:
            break
    return seen


@pytest.mark.parametrize("threads", [1, 2, 3, 7])
def test_every_task_runs_once_in_every_region(threads):
    f = marking(regions=50)
    with config.override(num_threads=threads):
        for count in [0, 1, 2, 3, 64, 65, 1001, 70_001]:
            worker, runs = divmod(f(np.ones(count)), 1000)
            assert (runs == 50).all() and (worker < threads).all()


def test_sleeping_workers_wake_up():
    with config.override(num_threads=2):
        assert workers_used() == {0, 1}
        time.sleep(0.02)
        assert workers_used() == {0, 1}


def test_python_threads_share_the_pool():
    f = marking(regions=20)
    with config.override(num_threads=3), ThreadPoolExecutor(4) as executor:
        for result in executor.map(f, [np.ones(k) for k in range(400)]):
            assert (result % 1000 == 20).all()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_starts_workers_of_its_own():
    with config.override(num_threads=2):
        workers_used()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply_async(workers_used).get(20) == {0, 1}


def test_the_limit_of_threadpoolctl_is_honoured():
    threadpoolctl = pytest.importorskip("threadpoolctl")
    if cores.usual_blas_threads() < 2 or not cores.blas_limit_getter():
        pytest.skip("NumPy's BLAS has no thread limit to lower")
    with config.override(num_threads=2):
        with threadpoolctl.threadpool_limits(1):
            assert workers_used(calls=2) == {0}
        assert workers_used() == {0, 1}


def test_omp_num_threads_lowers_the_default(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with config.override(num_threads=0):
        assert workers_used(calls=2) == {0}
        monkeypatch.undo()


@pytest.mark.parametrize(
    "groups, files, expected",
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("3:cpu,cpuacct:/x", {"cpu/cpu.cfs_quota_us": "5", "cpu/cpu.cfs_period_us": "10"}, 1),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "10"}, None),
    ],
)
def test_container_quotas_are_read(tmp_path, groups, files, expected):
    texts = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{k}": v for k, v in files.items()}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cores.container_quota(tmp_path) == expected


def test_a_signal_stops_an_endless_loop():
    def body(f, call, size, x, out):
        f.call("kill", INT32, f.const(os.getpid(), INT32), f.const(signal.SIGINT, INT32))
        f.call("irjit_release_gil", None, call)
        with f.forever() as go_on_if:
            go_on_if(f.call("irjit_poll", INT32, call).eq(0))
        f.leave(f.const(1, INT32))

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            vector_function(body)(np.ones(1))
    finally:
        signal.signal(signal.SIGINT, previous)
