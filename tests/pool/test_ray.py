"""`RayPool`. Only a confined child process starts Ray, and these tests report what it found."""

import fcntl
import json
import os

import pytest

import baracuda_actor as ba
from benchmarks import confinement
from tests.runtime.support import run_python

pytest.importorskip("ray")

from tests.pool import ray_scenario


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    """The processes of a parallel run share one cluster's report."""
    if obstacle := confinement.obstacle():
        pytest.skip(obstacle)
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    with (folder / "ray.json").open("a+") as report:
        fcntl.flock(report, fcntl.LOCK_EX)
        if not report.seek(0, os.SEEK_END):
            json.dump(confinement.run(ray_scenario.main, seconds=240), report)
        report.seek(0)
        return json.load(report)


@pytest.mark.timeout(300)
@pytest.mark.parametrize("check", ray_scenario.CHECKS)
def test_on_a_cluster(failures, check):
    if failures[check] is not None:
        pytest.fail(failures[check], pytrace=False)


@pytest.mark.parametrize(
    "arguments",
    [
        {"device": "cuda:1"},
        {"workers": 0},
        {"workers": 1.5},
        {"actor_options": ["num_cpus"]},
        {"actor_options": {"lifetime": "detached"}},
    ],
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(ba.InvalidRequestError):
        ba.RayPool(**arguments)


def test_without_ray_the_error_names_the_extra():
    done = run_python(
        """
        import sys
        sys.modules["ray"] = None
        from baracuda_actor import *
        try:
            RayPool()
        except BaracudaError as error:
            print(error)
        """
    )
    assert "baracuda-actor[ray]" in done.stdout
