"""These tests run on the first GPU if there is one, and else in the simulator."""

import os

import pytest
from gpu import simulator

import irjit
from irjit.codegen.ptx import residence
from irjit.runtime.cuda import device, driver


@pytest.fixture(scope="package", autouse=True)
def gpu():
    with pytest.MonkeyPatch.context() as patch:
        if os.environ.get("IRJIT_TEST_SIMULATOR") or not irjit.cuda.is_available():
            simulator.install(patch)
        yield device.get_device()
    device.get_device.cache_clear()


@pytest.fixture
def simulated(gpu):
    """The stand-in driver, which counts launches and waits."""
    if type(gpu.driver) is driver.Driver:
        pytest.skip("needs the simulator")
    return gpu.driver


@pytest.fixture
def hardware(gpu):
    if type(gpu.driver) is not driver.Driver:
        pytest.skip("needs a GPU")


@pytest.fixture
def many(gpu):
    """Enough elements to give every thread of this GPU several."""
    return gpu.gpu.processors * 10_000


@pytest.fixture(params=["one block", "grid"])
def either_schedule(request, monkeypatch):
    """Run small arrays as they would be, and again as large ones would."""
    if request.param == "grid":
        monkeypatch.setattr(residence, "BLOCK_WORK", 1)
