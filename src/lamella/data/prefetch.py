"""Reading in a background thread."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event, current_thread
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")

THREAD_NAME = "lamella-reader"


def prefetch(read: Callable[[Job, Event], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """Each job's result in order, the next being read while this one is used.

    An error is raised in place of its result. When the iterator is closed or dropped, the event
    tells `read` to give up, and the thread ends.
    """
    cancelled = Event()
    reader = ThreadPoolExecutor(1, THREAD_NAME)
    pending: list[Future[Result]] = []
    try:
        for job in jobs:
            pending.append(reader.submit(read, job, cancelled))
            if len(pending) > 1:
                yield pending.pop(0).result()
        if pending:
            yield pending.pop().result()
    finally:
        cancelled.set()
        # The garbage collector may close the iterator from any thread, the reader included.
        reader.shutdown(not current_thread().name.startswith(THREAD_NAME), cancel_futures=True)
