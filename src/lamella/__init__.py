"""Fast training of convolutional networks on scientific data."""

from lamella import data, models, nn, ops, optim
from lamella.autograd.custom import custom_op
from lamella.autograd.gradcheck import gradcheck
from lamella.autograd.tape import no_grad
from lamella.autograd.tree import backward, grad
from lamella.autograd.variable import Variable, constant, lazy
from lamella.backends.cpu.machine import get_threads, set_threads
from lamella.core.context import Context
from lamella.core.errors import LamellaError
from lamella.core.random import seed
from lamella.core.workspace import Workspace
from lamella.formats import load, save
from lamella.parallel.layout import Parallel
from lamella.parallel.world import rank
from lamella.parallel.world import size as ranks
from lamella.plan.plan import PlanOptions
from lamella.train import callbacks, metrics
from lamella.train.objective import Objective
from lamella.train.report import write_report
from lamella.train.tensorboard import TensorBoard
from lamella.train.trainer import Trainer

__version__ = "0.1.0"

__all__ = [
    "Context",
    "LamellaError",
    "Objective",
    "Parallel",
    "PlanOptions",
    "TensorBoard",
    "Trainer",
    "Variable",
    "Workspace",
    "backward",
    "callbacks",
    "constant",
    "custom_op",
    "data",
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
    "set_threads",
    "write_report",
]
