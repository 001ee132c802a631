#!/usr/bin/env python3
"""Time irjit on a GPU beside JAX, torch.compile and CuPy, and against the speed of a copy.

Arguments are on the device already, and each call is waited for. Several processes compile at
once, and then take turns to be timed. float32 products use no TF32 in any system.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import run

PEERS = ["jax", "torch", "cupy"]
SHARE_OF_CORES = {"irjit": 3, "jax": 3, "torch": 8, "cupy": 2}  # in sixteenths
WORKLOADS = Path(__file__).parent / "workloads"
BATCH_SECONDS, BATCHES = 0.01, 7


def adapter(system):
    """How the system takes an array, waits for a result, and gives an array back."""
    if system == "irjit":
        import irjit

        return irjit.to_device, lambda _, wait=irjit.cuda.synchronize: wait(), np.asarray
    if system == "jax":
        import jax

        jax.config.update("jax_enable_x64", True)
        jax.config.update("jax_default_matmul_precision", "highest")
        return jax.device_put, jax.block_until_ready, np.asarray
    if system == "torch":
        import torch

        torch.backends.cudnn.allow_tf32 = False
        wait = torch.cuda.default_stream().synchronize
        return lambda x: torch.from_numpy(x).cuda(), lambda _: wait(), lambda x: x.detach().cpu()
    import cupy

    wait = cupy.cuda.Stream.null.synchronize
    return cupy.asarray, lambda _: wait(), cupy.asnumpy


def build(system, path, args):
    workload = run.load(path)
    if system == "cupy":  # the NumPy source, with CuPy in NumPy's place
        workload.np = sys.modules["cupy"]
        workload.sliding_window_view = workload.np.lib.stride_tricks.sliding_window_view
        return workload.with_numpy(*args)
    if system == "torch" and hasattr(workload, "with_torch"):
        with sys.modules["torch"].device("cuda"):
            return workload.with_torch(*args)
    builder = getattr(workload, f"with_{system}", None)
    return builder and builder(*args)


def fetched(fetch, tree):
    if isinstance(tree, (list, tuple)):
        return [fetched(fetch, value) for value in tree]
    return tree if isinstance(tree, (int, float, np.generic)) else np.asarray(fetch(tree))


def seconds_per_call(call):
    def batch(calls):
        start = time.perf_counter()
        for _ in range(calls):
            call()
        return (time.perf_counter() - start) / calls

    once = batch(1)
    if once > 10 * BATCH_SECONDS:
        return once
    calls = max(1, int(BATCH_SECONDS / batch(5)))
    return statistics.median(batch(calls) for _ in range(BATCHES if calls > 1 else 3))


def prepare(system, row):
    """Compile one row, and give what times and checks it."""
    name, size = row.split("/")
    path, (convert, wait, fetch) = WORKLOADS / f"{name}.py", adapter(system)
    workload = run.load(path)
    timed, fresh = (
        workload.make_args(workload.SIZES[size], np.random.default_rng(k)) for k in (1, 2)
    )
    expected = workload.with_numpy(*fresh)(*fresh)
    args, start = run.map_arrays(convert, timed), time.perf_counter()
    function = build(system, path, timed)
    if function is None:
        return None
    wait(function(*args))
    first = time.perf_counter() - start

    def measure():
        seconds = seconds_per_call(lambda: wait(function(*args)))
        run.check(fetched(fetch, function(*run.map_arrays(convert, fresh))), expected)
        return {"seconds": seconds, "first": first}

    return measure


def attempt(action, *args):
    try:
        return action(*args)
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}".strip()[:200]}


def work(system, rows):
    ready = {row: attempt(prepare, system, row) for row in rows}
    print("READY", flush=True)
    sys.stdin.readline()
    for row, measure in ready.items():
        if measure is not None:
            figures = attempt(measure) if callable(measure) else measure
            print("RESULT", json.dumps([row, figures]), flush=True)


def collect(systems, rows, peer_python, cache):
    env = os.environ | {
        "IRJIT_CACHE_DIR": cache,
        "CUDA_CACHE_DISABLE": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    workers, whole = [], sum(SHARE_OF_CORES[system] for system in systems)
    for system in systems:
        count = min(max(min(os.cpu_count(), 16) * SHARE_OF_CORES[system] // whole, 1), len(rows))
        python = sys.executable if system == "irjit" else peer_python
        for k in range(count):
            command = [python, __file__, "--worker", system, *rows[k::count]]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            workers.append((system, subprocess.Popen(command, env=env, text=True, **pipes)))
    for _, worker in workers:
        next((line for line in worker.stdout if line == "READY\n"), None)
    results = {system: {} for system in systems}
    for system, worker in workers:
        lines = worker.communicate("\n")[0].splitlines()
        results[system].update(json.loads(x[7:]) for x in lines if x.startswith("RESULT "))
        if worker.returncode:
            print(f"a process of {system} ended with {worker.returncode}", file=sys.stderr)
    return results


def memory_bound():
    """Each kernel's function, its arguments' shapes, and how many such arrays it must move."""
    load = lambda name: getattr(run.load(WORKLOADS / f"{name}.py"), name)
    f32, f64, square = np.float32, np.float64, (16384, 8192)
    return {
        "a + b": (lambda a, b: a + b, f32, [(2**27,)] * 2, 3),
        "adam_update": (load("adam_update"), f32, [(2**26 + 17,)] * 4, 7),
        "polynomial": (load("polynomial"), f64, [(2**26 + 1,)] * 3, 4),
        "heat_step": (load("heat_step"), f64, [(8192, 8192)], 2),
        "sobel": (load("sobel"), f32, [square], 2),
        "softmax": (load("softmax"), f32, [(2**17, 1000)], 2),
        "layer_norm": (load("layer_norm"), f32, [(2**17, 768), (768,), (768,)], 2),
        "x.sum()": (lambda x: x.sum(), f32, [square], 1),
        "x.sum(axis=0)": (lambda x: x.sum(axis=0), f32, [square], 1),
        "x.max(axis=1)": (lambda x: x.max(axis=1), f32, [square], 1),
        "x.T.copy()": (lambda x: x.T.copy(), f32, [square], 2),
        "x.cumsum(axis=1)": (lambda x: x.cumsum(axis=1), f32, [square], 2),
    }


def report_bandwidth():
    """Arrays are ten times the size of the L2 cache, and twenty calls are queued at a time."""
    import irjit
    from irjit.runtime.cuda.device import get_device

    def rate(call, moved):
        def queued():
            for _ in range(20):
                call()
            irjit.cuda.synchronize()

        queued()
        return 20 * moved / seconds_per_call(queued) / 1e9

    device, size = get_device(), 2**29
    (target, _kept), (source, _also_kept) = device.allocate(size), device.allocate(size)
    with device.frame() as frame:
        copy = rate(lambda: device.native["copy"](frame, target, source, size), 2 * size)
    print(f"\n{device.name}\n{'GB/s':24}{'irjit':>9}  of a copy\n{'device copy':24}{copy:9.0f}")
    noise = np.random.default_rng(1).random(2**20 + 7)
    for name, (function, dtype, shapes, arrays) in memory_bound().items():
        args = [irjit.to_device(np.resize(noise.astype(dtype), shape)) for shape in shapes]
        jitted = irjit.jit(function, device="cuda")
        found = rate(lambda jitted=jitted, args=args: jitted(*args), arrays * args[0].nbytes)
        print(f"{name:24}{found:9.0f}{found / copy:11.0%}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="workloads, or 'bandwidth' (default: all)")
    parser.add_argument("--systems", default=",".join(["irjit", *PEERS]))
    parser.add_argument("--sizes", default="small,large")
    parser.add_argument("--peer-python", default=sys.executable, help="it has the peers")
    parser.add_argument("--json", type=Path, help="also write every figure here")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        return work(options.worker, options.names)
    known = [path.stem for path in sorted(WORKLOADS.glob("[!_]*.py"))] + ["bandwidth"]
    if unknown := set(options.names) - set(known):
        parser.error(f"no workload is named {', '.join(sorted(unknown))}")
    names, systems = options.names or known, options.systems.split(",")
    rows = [f"{x}/{size}" for size in options.sizes.split(",") for x in names if x != "bandwidth"]
    if rows:
        with tempfile.TemporaryDirectory() as cache:
            results = collect(systems, rows, options.peer_python, cache)
        if options.json:
            options.json.write_text(json.dumps(results, indent=1))
        run.PEERS = PEERS
        ratios = run.report(results, sorted(rows))
        if ratios:
            mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.get)
            print(
                f"irjit ran {len(ratios)} of {len(rows)} rows beside a peer: {mean:.2f}x the best"
            )
            print(f"(geometric mean), worst {worst} {ratios[worst]:.2f}x", flush=True)
    if "bandwidth" in names and "irjit" in systems:
        report_bandwidth()


if __name__ == "__main__":
    main()
