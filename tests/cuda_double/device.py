"""Memory, streams and graphs. Queued work runs only when something waits for it."""

import weakref
from collections import Counter, deque
from types import SimpleNamespace

import numpy as np

_GUARD = 256
current = None


class MisuseError(AssertionError):
    """What a GPU would answer with an error, a crash or wrong values."""


def check(condition, complaint):
    if not condition:
        raise MisuseError(complaint)


class GPU:
    def __init__(self, folder, count):
        self.folder, self.count, self.index = folder, count, 0
        #: Uploads, downloads, allocations, captures, graph launches, and calls of each library.
        self.counts = Counter()
        #: The kinds of work in the order in which they were queued.
        self.log = []
        self.streams = [Stream()]
        self.allocator = None
        self.largest_allocation = 2**31
        self.by_address = weakref.WeakValueDictionary()
        self.pinned = []
        self.cudnn_graphs = []

    def queue(self, kind, work, allocations, stream=None):
        stream = stream or self.streams[-1]
        if self.streams[-1].captured is not None:
            check(stream is self.streams[-1], f"{kind} left the stream that is being captured")
            stream.captured.append((work, [weakref.ref(item) for item in allocations]))
            return
        self.counts[kind] += 1
        self.log.append(kind)
        stream.pending.append((work, allocations))

    def stream_at(self, pointer):
        return next(stream for stream in self.streams if stream.ptr == pointer)

    def view(self, address, dtype, shape, strides, alignment=1):
        """What a library sees behind a pointer, and its allocation. Strides count elements."""
        allocation, size = self.by_address[address], np.dtype(dtype).itemsize
        check(address % alignment == 0, f"an address is not aligned to {alignment} bytes")
        offset = address - allocation.bytes.ctypes.data
        steps = [stride * size for stride in strides]
        return np.ndarray(shape, dtype, allocation.bytes, offset, steps), allocation


class Allocation:
    """It starts as NaN, and lies between guards that nothing may write."""

    def __init__(self, count):
        if current.allocator:
            current.allocator(count)
        check(current.streams[-1].captured is None, "an allocation during a capture")
        if count > current.largest_allocation:
            raise MemoryError(f"Out of memory allocating {count:,} bytes")
        current.counts["allocation"] += 1
        whole = np.full(count + 3 * _GUARD, 0xFF, np.uint8)
        start = _GUARD + -whole.ctypes.data % _GUARD
        self.bytes = whole[start : start + count]
        self._guards = whole[start - _GUARD : start], whole[start + count : start + count + _GUARD]

    def check_guards(self):
        intact = all(guard.tobytes() == b"\xff" * _GUARD for guard in self._guards)
        check(intact, "a write beyond an allocation")


class Stream:
    def __init__(self, non_blocking=False):
        self.ptr = id(self)
        self.pending, self.captured, self._non_blocking = deque(), None, non_blocking

    def __enter__(self):
        current.streams.append(self)
        return self

    def __exit__(self, *exception):
        current.streams.pop()

    def synchronize(self):
        check(self.captured is None, "a wait during a capture")
        self._run_until(lambda: False)

    def record(self, event):
        mark = event.mark = SimpleNamespace(stream=self, passed=False)
        self.pending.append((lambda: setattr(mark, "passed", True), ()))

    def wait_event(self, event):
        if mark := event.mark:
            self.pending.append((lambda: mark.stream._run_until(lambda: mark.passed), ()))

    def begin_capture(self):
        check(self._non_blocking, "only a stream of its own can be captured")
        self.captured = []

    def end_capture(self):
        current.counts["capture"] += 1
        nodes, self.captured = self.captured, None
        return Graph(nodes)

    def _run_until(self, done):
        while self.pending and not done():
            work, allocations = self.pending.popleft()
            with np.errstate(all="ignore"):
                work()
            for allocation in allocations:
                allocation.check_guards()


class Event:
    def __init__(self, *, disable_timing):
        self.mark = None


class Graph:
    """It repeats work on the addresses that it captured, and keeps none of that memory alive."""

    def __init__(self, nodes):
        self._nodes = nodes

    def launch(self, stream):
        allocations = {reference() for _, references in self._nodes for reference in references}
        check(None not in allocations, "a graph was launched on memory that has been freed")
        current.queue("graph", lambda: [work() for work, _ in self._nodes], allocations, stream)
