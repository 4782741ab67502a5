"""Starts ranks on this machine, with all of their traffic kept on it."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
LIMIT_SECONDS = 240


def command(ranks, *arguments):
    """LAMELLA_TEST_MPIEXEC names another launcher and its options, such as Open MPI's."""
    beside_python = shutil.which("mpiexec", path=str(Path(sys.executable).parent)) or "mpiexec"
    launcher = shlex.split(os.environ.get("LAMELLA_TEST_MPIEXEC", "")) or [
        beside_python,
        "-iface",
        "lo",
    ]
    return [*launcher, "-n", str(ranks), sys.executable, *map(str, arguments)]


def environment():
    paths = [str(HERE.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    single = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
    return {"UCX_TLS": "self,sm", **os.environ, **single, "PYTHONPATH": os.pathsep.join(paths)}


def mpiexec(ranks, *arguments, check=True):
    done = subprocess.run(
        command(ranks, *arguments),
        env=environment(),
        capture_output=True,
        text=True,
        timeout=LIMIT_SECONDS,
    )
    assert not (check and done.returncode), done.stdout[-3000:] + done.stderr[-6000:]
    return done
