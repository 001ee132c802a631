import mmap
from pathlib import Path

import pytest

from irjit import config


@pytest.fixture(scope="session", autouse=True)
def test_settings(tmp_path_factory):
    """Verify every pass, and keep this process and its children out of the user's cache."""
    cache = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch, config.override(verify=True, cache_dir=cache):
        patch.setenv("IRJIT_CACHE_DIR", str(cache))
        yield


@pytest.fixture
def resident_bytes():
    status = Path("/proc/self/statm")
    if not status.exists():
        pytest.skip("this system does not report resident memory")
    return lambda: int(status.read_text().split()[1]) * mmap.PAGESIZE
