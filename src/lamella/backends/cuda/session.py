"""NVIDIA's libraries and this process's GPU, which are opened on first use, and the settings."""

import os
import threading
import warnings
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from lamella.backends.cuda.printing import cell_functions
from lamella.backends.printing import type_of
from lamella.core import checks, extras
from lamella.core.changes import SETTINGS
from lamella.core.dtypes import FLOAT32, DType
from lamella.core.errors import DeviceError

# What the launchers of Open MPI, MPICH, MVAPICH, Cray's PALS and Slurm call the rank on a node.
_LOCAL_RANKS = (
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "PALS_LOCAL_RANKID",
    "SLURM_LOCALID",
)
COMPILER_OPTIONS = ("--std=c++17",)
_KERNELS = Path(__file__).with_name("kernels")


class UntestedOnGPUWarning(UserWarning):
    """The CUDA back end has never run on a GPU."""


@dataclass(frozen=True)
class Settings:
    deterministic: bool = True
    workspace_bytes: int = 2**30


_settings = Settings()


def settings() -> Settings:
    return _settings


def configure_cuda(
    *, deterministic: bool | None = None, workspace_bytes: int | None = None
) -> None:
    """Says which of cuDNN's algorithms may be used. What is not given stays as it is.

    `deterministic`, the default, bars those whose bits differ from run to run. `workspace_bytes`
    is the most scratch memory that one may take: 1 GiB at first.
    """
    global _settings
    chosen = _settings
    if deterministic is not None:
        chosen = replace(chosen, deterministic=checks.flag("deterministic", deterministic))
    if workspace_bytes is not None:
        limit = checks.integer("workspace_bytes", workspace_bytes, 0)
        chosen = replace(chosen, workspace_bytes=limit)
    _settings = chosen
    SETTINGS.notify()


def kernel_source(real: DType) -> str:
    """All of our written kernels, for one float type."""
    names = sorted(file.name for file in _KERNELS.glob("*.cu"))
    return "\n".join([printed_source(cell_functions(real), real), *map(_file, names)])


def printed_source(text: str, real: DType = FLOAT32) -> str:
    """Code that was printed from expressions, after the headers that it relies on."""
    headers = [f"typedef {type_of(real)} real;", _file("common.cuh"), _file("map.cuh")]
    return "\n".join([*headers, '#line 1 "printed"', text])


@cache
def _file(name: str) -> str:
    return f'#line 1 "{name}"\n{(_KERNELS / name).read_text()}'


class Session:
    """All work goes to CuPy's current stream, so it is ordered with a user's own CuPy code."""

    def __init__(self) -> None:
        self.cupy = extras.require("cupy", "cuda", "device='cuda'")
        self.device = self.cupy.cuda.Device(self._chosen_device())
        self.cudnn = extras.require("cudnn", "cuda", "device='cuda'")
        self.cublas = extras.require("nvmath.bindings.cublas", "cuda", "device='cuda'")
        finder = extras.require("cuda.pathfinder", "cuda", "device='cuda'")
        try:
            # cuDNN's front end opens it by its bare name, which misses pip's copy.
            finder.load_nvidia_dynamic_lib("cudart")
            self.device.use()
            self.cudnn_handle = self.cudnn.create_handle()
            self.cublas_handle = self.cublas.create()
            #: The handles remember their last stream, so the one for captures is never destroyed.
            self.capture_stream = self.cupy.cuda.Stream(non_blocking=True)
        except Exception as error:  # Each library has its own kinds, with no common base.
            raise DeviceError(
                f"cannot start cuDNN and cuBLAS on GPU {self.device.id}: {error}; it may be out of "
                f"memory, or a library is missing: {extras.install_command('cuda')}"
            ) from error
        #: A handle takes one call at a time, together with the choice of its stream.
        self.handles = threading.Lock()
        self.capturing = threading.Lock()
        self._modules: dict[DType | str, Any] = {}
        self._thread = threading.local()
        warnings.warn(
            "Lamella's CUDA back end has never run on a GPU; it was tested against a stand-in on "
            "a CPU. Compare your results with those of device='cpu' before you trust them",
            UntestedOnGPUWarning,
            stacklevel=1,
        )

    def enter_thread(self) -> None:
        """CUDA's current device is a setting of each thread."""
        if not hasattr(self._thread, "entered"):
            self.device.use()
            self._thread.entered = True

    @property
    def stream(self) -> Any:
        return self.cupy.cuda.get_current_stream()

    def function(self, name: str, real: DType) -> Any:
        """One of our kernels. CuPy compiles them on first use, and keeps the result on disk."""
        if real not in self._modules:
            source = kernel_source(real)
            self._modules[real] = self.cupy.RawModule(code=source, options=COMPILER_OPTIONS)
        return self._modules[real].get_function(name)

    def printed(self, name: str, text: str) -> Any:
        """The same for a kernel that was printed from an expression."""
        if text not in self._modules:
            source = printed_source(text)
            self._modules[text] = self.cupy.RawModule(code=source, options=COMPILER_OPTIONS)
        return self._modules[text].get_function(name)

    def _chosen_device(self) -> int:
        runtime = self.cupy.cuda.runtime
        try:
            count, found = runtime.getDeviceCount(), "the driver shows none"
        except RuntimeError as error:
            count, found = 0, str(error)
        if not count:
            raise DeviceError(
                f"device='cuda' needs an NVIDIA GPU and its driver ({found}); check nvidia-smi and "
                "CUDA_VISIBLE_DEVICES, or use device='cpu'"
            )
        for name in _LOCAL_RANKS:
            if (rank := os.environ.get(name, "")).isdecimal():
                return int(int(rank) % count)
        return int(runtime.getDevice())


@cache
def _opened() -> Session:
    return Session()


def start() -> Session:
    """The session, with its GPU current in this thread, or an error that says what is missing."""
    session = _opened()
    session.enter_thread()
    return session


def synchronize() -> None:
    start().stream.synchronize()
