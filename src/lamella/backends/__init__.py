"""Back ends, one package per device. Each overrides ops with fast kernels."""

from functools import partial
from importlib import import_module

from lamella.core import devices

# Each is imported on first use, since most programs never need the GPU's.
devices.register(devices.CPU, partial(import_module, ".cpu.backend", __name__))
devices.register(devices.CUDA, partial(import_module, ".cuda", __name__))
