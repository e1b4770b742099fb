"""Options, markers and the fixtures that run one test on NumPy, the emulator or a GPU."""

import gc
import os

import pytest
from hypothesis import HealthCheck, settings

from kernels_cu.runtime import gpu
from tests.libraries import Kernels, Reference, has_gpu
from tests.peers import import_torch

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the long sweeps")
    parser.addoption("--huge", action="store_true", help="also run the tests that need 20 GB of GPU memory")
    parser.addoption("--gpu", action="store_true", help="fail if there is no GPU, or if any test is skipped")
    parser.addoption("--no-pool", action="store_true", help="let compute-sanitizer see each array's bounds")


def pytest_configure(config):
    if getattr(config.option, "numprocesses", None):  # The workers inherit this, and already fill the cores.
        os.environ.setdefault("OMP_NUM_THREADS", "1")
    if config.getoption("no_pool"):
        import cupy

        cupy.cuda.set_allocator(None)
    if config.getoption("gpu") and not has_gpu():
        raise pytest.UsageError("--gpu was given, but CuPy finds no GPU")


def pytest_report_header():
    return f"kernels run on: {'the GPU' if has_gpu() else 'the emulator'}"


def uses_gpu(item):
    """Whether the test runs on the GPU when there is one. Without these fixtures, it says so itself."""
    lib = item.callspec.params.get("lib") if hasattr(item, "callspec") else None
    has_fixture = lib == "kernels_cu" or not {"cuda", "checked_cuda"}.isdisjoint(item.fixturenames)
    return has_fixture or any(map(item.get_closest_marker, ("gpu", "hopper", "huge")))


@pytest.hookimpl(tryfirst=True)  # before -m reads the markers
def pytest_collection_modifyitems(config, items):
    for item in filter(uses_gpu, items):
        item.add_marker("uses_gpu")
    wanted = {"slow": config.getoption("slow"), "huge": config.getoption("huge"), "gpu": has_gpu()}
    wanted["hopper"] = has_gpu() and gpu.current().device.has_wgmma
    left_out = [item for item in items if any(item.get_closest_marker(m) and not wanted[m] for m in wanted)]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The modules and test items made here live to the end, so the garbage collector need never walk them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def forbid_skip(report, config):
    if report.skipped and config.getoption("gpu"):
        report.outcome, report.longrepr = "failed", f"skipped under --gpu: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return forbid_skip((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """A module that skips itself may hold GPU tests."""
    return forbid_skip((yield), collector.config)


@pytest.fixture
def cuda(monkeypatch):
    """kernels_cu on the GPU if there is one, and otherwise on the emulator."""
    with Kernels.open(monkeypatch, check=False) as kernels:
        yield kernels


@pytest.fixture
def checked_cuda(monkeypatch):
    """The same, with the emulator's checks. On a GPU, compute-sanitizer does that job."""
    with Kernels.open(monkeypatch, check=True) as kernels:
        yield kernels


@pytest.fixture(params=["refconv", "kernels_cu"])
def lib(request):
    """Each package in turn, for what both promise."""
    return Reference() if request.param == "refconv" else request.getfixturevalue("cuda")


@pytest.fixture
def cupy():
    """CuPy, for a test that is marked as needing a GPU."""
    import cupy

    return cupy


@pytest.fixture
def torch():
    """PyTorch, or a skip."""
    return import_torch()
