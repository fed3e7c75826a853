import ctypes
import dataclasses
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import baracuda_actor as ba
from baracuda_actor.backend import INSTALL_HINT
from baracuda_actor.cli import demo, exercises, info, main

ACTORS = ["blas", "solver", "fft", "elementwise", "attention"]


def fake_driver(cuda=13020, capability=(9, 0), gpus=1, start_error=0):
    def answer(pointer, value):
        ctypes.cast(pointer, ctypes.POINTER(type(value)))[0] = value
        return 0

    def name(buffer, size, device):
        buffer.value = b"Test GPU"
        return 0

    return SimpleNamespace(
        cuInit=lambda flags: start_error,
        cuDriverGetVersion=lambda out: answer(out, ctypes.c_int(cuda)),
        cuDeviceGetCount=lambda out: answer(out, ctypes.c_int(gpus)),
        cuDeviceGet=lambda out, ordinal: answer(out, ctypes.c_int(ordinal)),
        cuDeviceGetName=name,
        cuDeviceTotalMem_v2=lambda out, device: answer(out, ctypes.c_size_t(80 * 2**30)),
        cuDeviceGetAttribute=lambda out, key, _: answer(out, ctypes.c_int(capability[key - 75])),
    )


@pytest.fixture
def info_with(monkeypatch, capsys):
    def run(driver, absent=()):
        def load(name):
            if driver is None:
                raise OSError(name)
            return driver

        monkeypatch.setattr(ctypes, "CDLL", load)
        monkeypatch.setattr(info, "_version", lambda name: None if name in absent else "1.0")
        assert main(["info"]) == 0
        return capsys.readouterr().out

    return run


@pytest.fixture
def short_demo(monkeypatch, device):
    monkeypatch.setattr(demo, "SECONDS", 0.3)
    monkeypatch.setattr(demo, "CLIENTS", 6)
    return lambda: main(["demo", "--device", device])


def test_info_describes_this_machine(device):
    command = [sys.executable, "-m", "baracuda_actor", "info"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert re.search(rf"^numpy +{np.__version__}$", text, re.MULTILINE)
    assert str(ba.Settings().cache_dir) in text
    if device == "cuda":
        assert re.search(r"cuda:0 .* GiB, compute capability \d+\.\d", text)


def test_info_lists_every_gpu(info_with):
    text = info_with(fake_driver(gpus=2))
    assert re.search(r"driver +CUDA 13\.2", text)
    assert re.search(r"cuda:1 +Test GPU, 80\.0 GiB, compute capability 9\.0", text)
    assert "Nothing is missing" in text


@pytest.mark.parametrize(
    ("driver", "absent", "advice"),
    [
        (None, (), "there is no driver"),
        (fake_driver(cuda=12080), (), "only CUDA 12.8"),
        (fake_driver(capability=(7, 5)), (), "cuda:0 is too old"),
        (fake_driver(start_error=100), (), "shows no GPU"),
        (fake_driver(start_error=803), (), "did not start (error 803)"),
        (fake_driver(), ("cuda-core",), f"needs cuda-core: {INSTALL_HINT}"),
    ],
)
def test_info_says_what_is_missing(info_with, driver, absent, advice):
    text = info_with(driver, absent)
    assert advice in text
    assert "Nothing is missing" not in text


def test_demo_uses_every_actor(short_demo, capsys):
    assert short_demo() == 0
    text = capsys.readouterr().out
    assert re.findall(r"^(\w+) +\w+ +[1-9][\d,]* .* 0$", text, re.MULTILINE) == ACTORS
    assert re.search(r"[\d,]+ a second.*\nLoop lag: median \d.*\nEvery result matches", text)


@pytest.mark.parametrize("factor", [1.01, np.nan])
def test_demo_fails_on_a_wrong_result(short_demo, monkeypatch, capsys, factor):
    async def spoiled(gpu, random):
        exercise = await exercises.MAKERS[0](gpu, random)
        return dataclasses.replace(exercise, expected=exercise.expected * factor)

    monkeypatch.setattr(demo, "MAKERS", [spoiled, *exercises.MAKERS[1:]])
    assert short_demo() == 1
    assert capsys.readouterr().err == "baracuda: results from blas differ from NumPy's\n"


def test_an_error_among_the_clients_is_one_line(short_demo, monkeypatch, capsys):
    async def fail(*arguments, **keywords):
        raise ba.DeviceFaultError("the device\nfaulted")

    monkeypatch.setattr(demo, "_client", fail)
    assert short_demo() == 1
    assert capsys.readouterr().err == "baracuda: the device faulted\n"


@pytest.mark.parametrize("name", ["tpu", "cuda:999"])
def test_a_bad_device_is_one_line(capsys, name):
    assert main(["demo", "--device", name]) == 1
    assert re.fullmatch(rf"baracuda: .*'{name}'.*\n", capsys.readouterr().err)
