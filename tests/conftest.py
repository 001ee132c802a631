import pytest

from irjit import config


@pytest.fixture(scope="session", autouse=True)
def test_settings(tmp_path_factory):
    """Verify every pass, and keep this process and its children out of the user's cache."""
    cache = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch, config.override(verify=True, cache_dir=cache):
        patch.setenv("IRJIT_CACHE_DIR", str(cache))
        yield
