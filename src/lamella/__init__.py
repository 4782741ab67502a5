"""Fast training of convolutional networks on scientific data."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

# The back ends register themselves on import, which must come before anything computes.
from lamella import backends, ops  # noqa: F401
from lamella.autograd.custom import custom_op
from lamella.autograd.gradcheck import gradcheck
from lamella.autograd.tape import enable_grad, no_grad
from lamella.autograd.tree import backward, grad
from lamella.autograd.variable import Variable, constant, lazy
from lamella.backends.cpu.machine import get_threads, set_threads
from lamella.compiler.passes import PlanOptions
from lamella.core.devices import Context
from lamella.core.errors import LamellaError
from lamella.core.random import seed
from lamella.core.workspace import Workspace
from lamella.parallel.world import rank
from lamella.parallel.world import size as ranks
from lamella.version import __version__ as __version__

# Few programs need all of these, and the back end for PyTorch none, so each is imported on use.
_LAZY = {
    "Objective": "train.objective",
    "Parallel": "parallel.layout",
    "Trainer": "train.trainer",
    "callbacks": "train.callbacks",
    "compile": "compiler.function",
    "configure_cuda": "backends.cuda",
    "data": "data",
    "from_torch": "conversion",
    "load": "formats",
    "metrics": "train.metrics",
    "models": "models",
    "nn": "nn",
    "optim": "optim",
    "save": "formats",
    "segmentation": "segmentation",
    "torch": "torch",
    "to_torch": "conversion",
    "write_predictions": "train.predictions",
    "write_report": "train.report",
}

if TYPE_CHECKING:
    from lamella import data, models, nn, optim, segmentation
    from lamella.backends.cuda import configure_cuda
    from lamella.compiler.function import compile
    from lamella.conversion import from_torch, to_torch
    from lamella.formats import load, save
    from lamella.parallel.layout import Parallel
    from lamella.train import callbacks, metrics
    from lamella.train.objective import Objective
    from lamella.train.predictions import write_predictions
    from lamella.train.report import write_report
    from lamella.train.trainer import Trainer
else:

    def __getattr__(name):
        if name not in _LAZY:
            raise AttributeError(f"module 'lamella' has no attribute {name!r}")
        module = _import_module(f"lamella.{_LAZY[name]}")
        globals()[name] = module if _LAZY[name].endswith(name) else getattr(module, name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *__all__})


__all__ = [
    "Context",
    "LamellaError",
    "Objective",
    "Parallel",
    "PlanOptions",
    "Trainer",
    "Variable",
    "Workspace",
    "backward",
    "callbacks",
    "compile",
    "configure_cuda",
    "constant",
    "custom_op",
    "data",
    "enable_grad",
    "from_torch",
    "get_threads",
    "grad",
    "gradcheck",
    "lazy",
    "load",
    "metrics",
    "models",
    "nn",
    "no_grad",
    "ops",
    "optim",
    "rank",
    "ranks",
    "save",
    "seed",
    "segmentation",
    "set_threads",
    "to_torch",
    "write_predictions",
    "write_report",
]
