"""`gpu` runs a test on the stand-in of tests/cuda_double, and on a real GPU if there is one."""

import warnings
from functools import cache

import cuda_double
import pytest

import lamella as lm
from lamella.backends import cuda
from lamella.backends.cuda import session


def _start():
    with warnings.catch_warnings(action="ignore"):
        cuda.start()


@cache
def _why_no_gpu():
    try:
        _start()
    except lm.LamellaError as error:
        return str(error)
    return None


@pytest.fixture(autouse=True)
def settings_restored(monkeypatch):
    monkeypatch.setattr(session, "_settings", session.Settings())


@pytest.fixture(scope="session")
def shim_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("shim")


@pytest.fixture
def double(shim_folder):
    with cuda_double.installed(shim_folder) as device:
        _start()
        yield device
        cuda.synchronize()  # What is still queued must pass the checks too.


@pytest.fixture(params=["double", "real"])
def gpu(request):
    """Which of the two it is."""
    if request.param == "double":
        request.getfixturevalue("double")
    elif _why_no_gpu():
        pytest.skip(f"no GPU: {_why_no_gpu()}")
    else:
        _start()
    return request.param
