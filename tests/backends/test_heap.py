"""The heap, and the checks of the runner that takes its memory from there."""

import os
import subprocess
import sys

import numpy as np
import pytest

from lamella.backends.cpu.binding import make, routine
from lamella.backends.cpu.runtime import HeapRunner, heap_use


def clearing(sizes, place=(0, 0), fixed=None, results=(0,)):
    """Zeroes the first block."""
    kernel = make(routine("clear", {"count": sizes[0], "item_bytes": 1}))
    return HeapRunner(sizes, [(kernel, [place])], fixed or {}, [], results, {}, 1, False)


def take(nbytes):
    return np.frombuffer(clearing([nbytes])([], False)[0], np.uint8)


def test_blocks_never_overlap_and_free_neighbours_merge():
    rng, held, before = np.random.default_rng(0), {}, heap_use()[0]
    for step in range(400):
        if held and rng.integers(2):
            mark = rng.choice(list(held))
            assert (held.pop(mark) == mark % 256).all()
        else:
            held[step] = take(int(2 ** rng.uniform(0, 20)))
            held[step][:] = step % 256
            assert held[step].ctypes.data % 64 == 0
    held = [take(2**20) for _ in range(16)]
    held.clear()
    taken, _, extent = heap_use()
    take(2**23)
    assert taken == before and heap_use()[2] == extent


def test_memory_that_an_array_views_is_never_consumed():
    (memory,) = clearing([64])([], False)
    view, before = np.frombuffer(memory, np.uint8), heap_use()[0]
    HeapRunner([64], [], {}, [0], [], {}, 1, True)([memory], True)
    assert heap_use()[0] == before and not view.any()


@pytest.mark.parametrize(
    "options",
    [{"place": (0, 1)}, {"place": (0, -1)}, {"place": (2, 0)}, {"fixed": {0: bytes(8)}}],
)
def test_a_launch_that_would_write_out_of_bounds_or_to_a_constant_is_refused(options):
    with pytest.raises(ValueError, match="out of bounds"):
        clearing([8, 8], **options)


def test_a_result_must_be_written_and_a_buffer_have_its_size():
    with pytest.raises(ValueError, match="never written"):
        clearing([8, 8], results=[1])
    with pytest.raises(ValueError, match="wrong size"):
        HeapRunner([64], [], {}, [0], [], {}, 1, False)([bytes(63)], False)


PROGRAM = """
import os, resource
from backends.test_heap import take

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

resource.setrlimit(resource.RLIMIT_AS, (2**32, 2**32))
kept, freed = take(2**26), take(2**27)
kept[:] = 1
del freed
before = resident()
if os.fork() == 0:
    os._exit(int(take(2**20).any()))
print(os.wait()[1] == 0, resident() < before - 2**26, kept.all())
try:
    take(2**33)
except MemoryError:
    print(not take(2**27).any())
"""


@pytest.mark.skipif("san.so" in os.environ.get("LD_PRELOAD", ""), reason="it limits addresses")
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_it_works_with_few_addresses_and_gives_up_free_pages_for_a_fork():
    environment = {"PYTHONPATH": os.pathsep.join(sys.path), "LAMELLA_THREADS": "1"}
    environment = os.environ | environment | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True)
    assert done.stdout.split() == [b"True"] * 4, done.stderr.decode()
