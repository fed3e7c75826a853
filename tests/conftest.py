"""Every test that takes `gpu` or `device` runs on the backend that `--device` chooses."""

import pytest

import baracuda_actor as ba
from baracuda_actor.backend import count_gpus
from baracuda_actor.cli.driver import Driver


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        choices=["auto", "cpu", "cuda"],
        default="auto",
        help="auto takes the GPU if there is one; cuda fails without one",
    )
    parser.addoption(
        "--portable-kernels", action="store_true", help="give `gpu` none of Hopper's own kernels"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: can happen only on a GPU")
    config.addinivalue_line("markers", "tma: if it runs on a GPU, that must have TMA")
    asked = config.getoption("--device")
    has_gpu = asked != "cpu" and count_gpus() > 0
    if asked == "cuda" and not has_gpu:
        raise pytest.UsageError("--device cuda was given, but there is no GPU")
    config.option.device = "cuda" if has_gpu else "cpu"


def pytest_report_header(config):
    return f"device: {config.option.device}"


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and item.config.option.device != "cuda":
        pytest.skip("needs a GPU")
    uses_tma = item.get_closest_marker("tma") and item.config.option.device == "cuda"
    if uses_tma and (item.config.option.portable_kernels or not is_hopper()):
        pytest.skip("needs Hopper's own kernels")


def is_hopper():
    return Driver().gpu(0).capability == (9, 0)


@pytest.fixture(scope="session")
def device(pytestconfig):
    return pytestconfig.option.device


@pytest.fixture(scope="session")
def service_settings(pytestconfig):
    return ba.Settings(portable_kernels=pytestconfig.option.portable_kernels)


@pytest.fixture
async def gpu(device, service_settings):
    async with ba.Service(device, service_settings) as service:
        yield service
