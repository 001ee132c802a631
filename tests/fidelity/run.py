#!/usr/bin/env python3
"""Run each case plain and compiled, and report every difference. kit.py shows how to add a case.

  WRONG    a silent difference, or a result where NumPy raises
  REFUSED  raised where NumPy does not, or raised another kind of exception
  CRASH    the process died or ran past the time limit

Compared after each call: the result, the arguments, and which of them share memory; and at the
end, every earlier result again. Peers are excused their own array and scalar types and the
shared-memory check. `gradients` runs for irjit and jax only. Exit status 0 means no WRONG, no
CRASH, and a passed fraction of at least --least.
"""

import argparse
import importlib.util
import logging
import multiprocessing
import sys
import warnings
from collections import Counter
from itertools import combinations
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import oracle
from kit import Case

RTOL = {2: 2e-3, 4: 1e-5, 8: 1e-11}  # by bytes in one real number
DERIVATIVE_TOL = 1e-6
PYTHON_NUMBERS = (bool, int, float, complex)
VERDICTS = ("passed", "WRONG", "REFUSED", "CRASH")


def system(name):
    """The jit of that name, with the module that a case sees as `np` during a call."""
    s = SimpleNamespace(raw_jit=lambda f: f, np=np, is_oracle=name == "plain")
    source = scans = oracle
    if name == "irjit":
        import irjit as source

        s.raw_jit, scans = source.jit, source
    elif name == "numba":
        import numba

        s.raw_jit = numba.njit
    elif name == "torch":
        import torch

        torch.set_num_threads(1)
        s.raw_jit = lambda f: torch.compile(f, fullgraph=True, backend="aot_eager")
    elif name == "jax":
        import jax as source

        source.config.update("jax_enable_x64", True)
        s.raw_jit, s.np, scans = source.jit, source.numpy, source.lax
    for transform in ("grad", "hessian", "jvp", "vmap"):
        setattr(s, transform, getattr(source, transform, None))
    s.scan = getattr(scans, "scan", None)
    return s


def load(path):
    """A fresh copy of a case file, so that no run sees another's globals."""
    spec = importlib.util.spec_from_file_location("fidelity_" + path.stem, path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def leaves(x, where):
    if isinstance(x, np.random.Generator):
        x = x.bit_generator.state
    if isinstance(x, (tuple, list)):
        parts = enumerate(x)
    elif callable(x):
        return []
    elif isinstance(x, dict) or (hasattr(x, "__dict__") and not hasattr(x, "shape")):
        parts = sorted((x if isinstance(x, dict) else vars(x)).items())
    else:
        return [(where, x)]
    return [(where, type(x).__name__)] + [p for k, v in parts for p in leaves(v, f"{where}[{k!r}]")]


def observe(label, error=None, **things):
    found = [pair for where, x in things.items() for pair in leaves(x, where)]
    arrays = [(w, x) for w, x in found if isinstance(x, np.ndarray)]
    memory = {
        f"{v} {'is' if a is b else 'overlaps'} {w}"
        for (v, a), (w, b) in combinations(arrays, 2)
        if a is b or np.shares_memory(a, b)
    }
    memory |= {f"{w} is read-only" for w, x in arrays if not x.flags.writeable}
    values = {w: x.copy() if isinstance(x, np.ndarray) else x for w, x in found}
    return SimpleNamespace(label=label, error=error, values=values, memory=memory)


def play(path, name, t):
    """Drive one case with one system and return what was observed, in order."""
    module, log, results = load(path), [], []

    def record(f):
        def call(*args, **kwargs):
            result = error = None
            module.np = t.np
            try:
                result = f(*args, **kwargs)
            except Exception as e:
                error = e
            module.np = np
            if t.np is not np:
                result = oracle.tree_map(np.array, result)
            log.append(
                observe(f"call {len(log) + 1}", error, result=result, args=args, kwargs=kwargs)
            )
            results.append(result)
            return result

        return call

    t.record, t.jit = record, lambda f: record(t.raw_jit(f))
    np.random.seed(0)
    try:
        returned = getattr(module, name).drive(t)
        log.append(observe("at the end", returned=returned, results=results))
    except Exception as e:
        log.append(observe("between calls", e))
    return log


def difference(want, got, exact, strict, derivative):
    if want is None or isinstance(want, str) or got is None or isinstance(got, str):
        return None if type(want) is type(got) and want == got else f"{got!r}, not {want!r}"
    if strict and type(want) is not type(got):
        return f"type {type(got).__name__}, not {type(want).__name__}"
    w, g = np.asarray(want), np.asarray(got)
    sizeless = type(want) in PYTHON_NUMBERS or type(got) in PYTHON_NUMBERS
    kinds = {w.dtype.kind, g.dtype.kind}
    if w.dtype != g.dtype and not (sizeless and (len(kinds) == 1 or kinds <= set("iuO"))):
        return f"dtype {g.dtype}, not {w.dtype}"
    if w.shape != g.shape:
        return f"shape {g.shape}, not {w.shape}"
    ok = w == g
    if w.dtype.kind in "fc":
        same = [
            ((a == b) & ((np.signbit(a) == np.signbit(b)) | (not exact)))
            | (np.isnan(a) & np.isnan(b))
            for a, b in ((w.real, g.real), (w.imag, g.imag))
        ]
        ok = same[0] & same[1]
        if not exact:
            # Entries that cancel to nearly zero are judged by the array's scale, capped at 1.
            size, rtol = np.abs(w.astype(complex)), RTOL[w.real.dtype.itemsize]
            floor = min(1, np.max(size, where=np.isfinite(size), initial=0))
            if derivative:
                rtol, floor = max(rtol, DERIVATIVE_TOL), 1
            ok = ok | (
                np.isfinite(w) & (np.abs(g.astype(complex) - w) <= rtol * np.maximum(size, floor))
            )
    if not np.all(ok):
        at = tuple(np.argwhere(~np.asarray(ok))[0].tolist())
        return f"{g[at]}, not {w[at]}" + (f" at {list(at)}" if at else "")


def describe(error):
    return " ".join(f"{type(error).__name__}: {error}".split())[:140]


def judge(path, name, system_name):
    case, derivative = getattr(load(path), name), path.stem == "gradients"
    strict = system_name in ("irjit", "plain") and not derivative
    wanted = play(path, name, system("plain"))
    errors = [w.error for w in wanted if w.error]
    if bool(errors) != bool(case.raises) or not all(isinstance(e, case.raises) for e in errors):
        return "CRASH", f"faulty case: plain NumPy raised {[describe(e) for e in errors]}"
    for want, got in zip(wanted, play(path, name, system(system_name))):
        if want.error and not got.error:
            return "WRONG", f"{want.label}: returned, but NumPy raises {describe(want.error)}"
        public = [c for c in type(want.error).__mro__ if "._" not in c.__module__][0]
        if not isinstance(got.error, public) or want.label != got.label:
            return "REFUSED", f"{got.label}: {describe(got.error)}"
        if want.values.keys() != got.values.keys():
            return (
                "WRONG",
                f"{want.label}: structure differs at {min(want.values.keys() ^ got.values.keys())}",
            )
        for where, value in want.values.items():
            if why := difference(value, got.values[where], case.exact, strict, derivative):
                return "WRONG", f"{want.label}: {where}: {why}"
        if strict and want.memory != got.memory:
            fact = min(want.memory ^ got.memory)
            return (
                "WRONG",
                f"{want.label}: {fact}, {'only' if fact in want.memory else 'but not'} in NumPy",
            )
    return "passed", ""


def isolated(path, name, system_name, seconds):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(judge(path, name, system_name)))
    child.start()
    sender.close()
    try:
        return (
            receiver.recv() if receiver.poll(seconds) else ("CRASH", f"no answer in {seconds:g} s")
        )
    except EOFError:
        child.join(5)
        return "CRASH", f"process ended with status {child.exitcode}"
    finally:
        child.kill()
        child.join()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="GROUP or CASE")
    parser.add_argument("--dir", type=Path, default=Path(__file__).resolve().parent / "cases")
    parser.add_argument(
        "--system", default="irjit", choices=["irjit", "plain", "numba", "torch", "jax"]
    )
    parser.add_argument("--least", type=float, default=1, metavar="FRACTION")
    parser.add_argument("--seconds", type=float, default=30, help="time limit for one case")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)

    cases = [
        (path, name, {path.stem, name, f"{path.stem}.{name}"})
        for path in sorted(options.dir.glob("*.py"))
        for name, x in vars(load(path)).items()
        if isinstance(x, Case)
    ]
    if unknown := set(options.names).difference(*(labels for _, _, labels in cases)):
        parser.error(f"no such group or case: {', '.join(sorted(unknown))}")
    cases = [
        (path, name)
        for path, name, labels in cases
        if (not options.names or labels & set(options.names))
        and (path.stem != "gradients" or options.system in ("irjit", "jax"))
    ]
    if not cases:
        parser.error("no case to run")
    if options.system != "plain" and not importlib.util.find_spec(options.system):
        parser.error(f"{options.system} cannot be imported")
    if (
        options.system != "irjit"
    ):  # Pay a peer's start-up once. A running jax does not survive fork.
        peer = system(options.system)
        if options.system != "jax":
            peer.raw_jit(lambda x: np.sum(x + 1))(np.ones(2))

    counts = {}
    for path, name in cases:
        verdict, why = isolated(path, name, options.system, options.seconds)
        counts.setdefault(path.stem, Counter())[verdict] += 1
        if verdict != "passed":
            print(f"{verdict:8}{path.stem}.{name}: {why}", flush=True)
    total = counts["total"] = sum(counts.values(), Counter())
    for group, c in counts.items():
        print(
            f"{group:10}{c.total():4} cases: " + ", ".join(f"{c[v]} {v.lower()}" for v in VERDICTS)
        )
    return int(
        bool(total["WRONG"] or total["CRASH"] or total["passed"] / total.total() < options.least)
    )


if __name__ == "__main__":
    sys.exit(main())
