import os
import resource
import subprocess
import sys

import numpy as np
import pytest

import irjit
from irjit import config, pipeline
from irjit.runtime import cache


@pytest.fixture
def directory(tmp_path):
    with config.override(cache_dir=tmp_path / "cache") as settings:
        yield settings.cache_dir


def is_a_hit(*ingredients, data=b"machine code"):
    made = []
    assert cache.fetch(lambda: made.append(1) or data, *ingredients) == data
    return not made


def test_only_the_same_ingredients_hit(directory):
    assert not is_a_hit("ab", "c")
    assert is_a_hit("ab", "c")
    assert not is_a_hit("a", "bc")


def test_the_directory_and_its_files_are_private(directory):
    is_a_hit("key")
    assert [path.stat().st_mode & 0o077 for path in (directory, *directory.iterdir())] == [0, 0]


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?", lambda b: b"?" + b[1:]]
)
def test_a_damaged_file_is_a_miss_and_is_mended(directory, damage):
    is_a_hit("key")
    (path,) = directory.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert not is_a_hit("key")
    assert is_a_hit("key")


def test_a_file_under_another_key_is_a_miss(directory):
    is_a_hit("one", data=b"1")
    is_a_hit("two", data=b"2")
    first, second = directory.iterdir()
    os.rename(first, directory / "swap")
    os.rename(second, first)
    os.rename(directory / "swap", second)
    assert not is_a_hit("one", data=b"1")


def test_a_directory_that_others_may_write_is_not_used(directory):
    is_a_hit("key")
    directory.chmod(0o777)
    assert not is_a_hit("key")


def test_a_directory_that_cannot_be_made_only_costs_a_compile(tmp_path):
    (tmp_path / "file").touch()
    with config.override(cache_dir=tmp_path / "file" / "cache"):
        assert not is_a_hit("key") and not is_a_hit("key")


def test_a_full_disk_only_costs_a_compile(directory):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
    try:
        hits = [is_a_hit("key"), is_a_hit("key")]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert hits == [False, False] and not list(directory.iterdir())


def test_the_least_recently_used_files_go_first(directory):
    with config.override(cache_bytes=3500):
        for age, key in enumerate("abc"):
            is_a_hit(key, data=bytes(1000))
            os.utime(cache.entries()[-1][0], (age, age))
        assert is_a_hit("a", data=bytes(1000))
        is_a_hit("d", data=bytes(1000))
        assert [is_a_hit(key, data=bytes(1000)) for key in "acdb"] == [True, True, True, False]


def test_clearing_leaves_other_files_alone(directory):
    is_a_hit("key")
    (directory / "notes.txt").touch()
    cache.clear()
    assert [path.name for path in directory.iterdir()] == ["notes.txt"]


FILL = """
import multiprocessing, os, pathlib, signal
import numpy as np
from irjit import jit
from irjit.runtime import cache

def die_halfway(path, target):
    os.truncate(path, path.stat().st_size // 2)
    os.kill(os.getpid(), signal.SIGKILL)

def work(is_killed):
    if is_killed:
        pathlib.Path.replace = die_halfway
    x = np.arange(100.0)
    for k in range(3):
        assert (jit(lambda x, k: x * x + k)(x, k) == x * x + k).all()

def statuses(*killed):
    fork = multiprocessing.get_context("fork")
    children = [fork.Process(target=work, args=[is_killed]) for is_killed in killed]
    for child in children:
        child.start()
    return [child.join() or child.exitcode for child in children]

assert statuses(True) == [-signal.SIGKILL]
assert statuses(*[False] * 8) == [0] * 8
filled = {path: status.st_ino for path, status in cache.entries()}
assert statuses(False) == [0]
assert {path: status.st_ino for path, status in cache.entries()} == filled
"""


def test_processes_that_race_or_are_killed_leave_right_results(directory, tmp_path):
    (tmp_path / "fill.py").write_text(FILL)
    environment = os.environ | {"IRJIT_CACHE_DIR": str(directory)}
    subprocess.run([sys.executable, tmp_path / "fill.py"], env=environment, check=True, timeout=120)


def lookup(x, index):
    return x[index] * 2


@pytest.fixture
def without_the_passes(directory, monkeypatch):
    """Calling it makes any further use of the passes fail."""
    with config.override(verify=False):
        yield lambda: monkeypatch.delattr(pipeline, "optimize")


def test_a_graph_seen_before_skips_the_passes_and_keeps_its_errors(without_the_passes):
    x = np.arange(4.0)
    irjit.jit(lookup)(x, np.array([1]))
    without_the_passes()
    again = irjit.jit(lookup)
    assert again(x, np.array([3])) == [6.0]
    with pytest.raises(IndexError, match="7") as caught:
        again(x, np.array([7]))
    assert f"line {lookup.__code__.co_firstlineno + 1}" in caught.value.__notes__[-1]


def test_constants_and_options_are_part_of_a_graph_s_key(without_the_passes):
    x = np.arange(4.0)
    for factor in (2, 3):
        np.testing.assert_array_equal(irjit.jit(lambda x, k: x * k)(x, factor), x * factor)
    irjit.jit(lookup)(x, slice(2))
    without_the_passes()
    for changes in ({"fastmath": True}, {"disabled_passes": {"cse"}}):
        with config.override(**changes), pytest.raises(AttributeError, match="optimize"):
            irjit.jit(lookup)(x, slice(2))
