"""A stand-in for CuPy, cuDNN and cuBLAS that runs on the CPU, and is stricter than they are.

It offers only what the back end uses. Our own kernels are the real source, compiled by the C++
compiler. It encodes how we read NVIDIA's interfaces, so it cannot show that we read them right.
"""

import sys
from contextlib import contextmanager
from unittest import mock

from cuda_double import cublas, cudnn, cupy, device
from lamella.backends.cuda import binding, session


@contextmanager
def installed(folder, count=1):
    """Gives a new GPU. The compiled kernels are kept in `folder`."""
    modules = {"cupy": cupy, "cudnn": cudnn, "nvmath.bindings.cublas": cublas}
    modules["cuda.pathfinder"] = mock.Mock(["load_nvidia_dynamic_lib"])
    hidden = {name: sys.modules.get(name) for name in modules}
    sys.modules.update(modules)
    device.current = device.GPU(folder, count)
    session._opened.cache_clear()
    try:
        # With so few blocks, small arrays too give a thread several items.
        with mock.patch.object(binding, "_MOST_BLOCKS", 2):
            yield device.current
    finally:
        session._opened.cache_clear()
        for name, module in hidden.items():
            sys.modules.pop(name)
            sys.modules.update({name: module} if module else {})
