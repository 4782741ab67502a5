"""Lamella as a stranger gets it, in clean environments outside the checkout."""

import os
import subprocess
import sys
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
LARGEST_INSTALL_BYTES = 150_000_000


def run(*command, cwd, check=True, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        command,
        cwd=cwd,
        env=environment | variables,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    assert (done.returncode == 0) == check, done.stdout
    return done.stdout


def install(source, folder, **options):
    venv.create(folder / "env", symlinks=True)
    python = folder / "env/bin/python"
    pip = (sys.executable, "-m", "pip", "--python", python)
    return run(*pip, "install", "--no-cache-dir", source, cwd=folder, **options)


def built(kind, folder):
    run(sys.executable, "-m", "build", f"--{kind}", "--outdir", folder, cwd=CHECKOUT)
    (path,) = folder.iterdir()
    return path


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    return built("sdist", tmp_path_factory.mktemp("sdist"))


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return built("wheel", tmp_path_factory.mktemp("wheel"))


@pytest.fixture
def git_url():
    """Of the latest commit."""
    return f"git+{CHECKOUT.as_uri()}"


def test_the_sdist_holds_what_builds_the_package_and_no_more(sdist):
    with tarfile.open(sdist) as archive:
        names = [Path(name) for name in archive.getnames()]
    expected = {"CMakeLists.txt", "PKG-INFO", "README.md", "csrc", "pyproject.toml", "src"}
    assert {name.parts[1] for name in names} == expected
    assert not {name.suffix for name in names} & {".so", ".pyc"}


def test_with_no_compiler_the_install_says_what_is_missing(sdist, tmp_path):
    output = install(sdist, tmp_path, check=False, CXX="no-such-compiler")
    assert "Lamella needs a C++17 compiler" in output


def test_the_wheel_is_typed_and_holds_only_the_package(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert {"lamella/py.typed", "lamella/backends/cpu/runtime.pyi"} <= names
    assert all(name.startswith("lamella/") for name in names)


@pytest.mark.parametrize("source", ["wheel", "sdist", "git_url"])
def test_the_example_trains_in_a_small_install(source, tmp_path, request):
    install(request.getfixturevalue(source), tmp_path)
    files = [path for path in (tmp_path / "env/lib").rglob("*") if path.is_file()]
    size = sum(path.stat().st_size for path in files)
    print(f"installed from the {source}: {size / 1e6:.0f} MB")
    assert size < LARGEST_INSTALL_BYTES
    run(
        tmp_path / "env/bin/lamella", "train", "demo", "--epochs", "1", "--out", "run", cwd=tmp_path
    )
    model = min((tmp_path / "run").glob("*.lamella"))
    # Outside the checkout, the kernels' sources must come from the package.
    run(tmp_path / "env/bin/lamella", "convert", model, "net.cpp", cwd=tmp_path)
    run(os.environ.get("CXX", "c++"), "-std=c++17", "-fsyntax-only", "net.cpp", cwd=tmp_path)
