"""Launches that are replayed as one CUDA graph."""

from collections.abc import Sequence
from typing import Any, NoReturn

from lamella.backends.cuda.session import Session, start
from lamella.core.backend import BoundLaunch, run_all
from lamella.core.errors import DeviceError


class _Graph:
    """The first run is a plain one, in which kernels are loaded. The second one captures."""

    def __init__(self, launches: Sequence[BoundLaunch]) -> None:
        self._launches = launches  # They also keep the memory alive that the graph points at.
        self._has_run = False
        self._graph: Any = None

    def __call__(self) -> None:
        session = start()
        if not self._has_run:
            run_all(self._launches)
            self._has_run = True
            return
        if self._graph is None:
            self._graph = self._captured(session)
        self._graph.launch(stream=session.stream)

    def _captured(self, session: Session) -> Any:
        refusing = session.cupy.cuda.using_allocator(_refuse)
        with session.capturing, session.capture_stream as stream, refusing:
            stream.begin_capture()
            try:
                run_all(self._launches)
            finally:
                graph = stream.end_capture()
        return graph


def _refuse(nbytes: int) -> NoReturn:
    # The pool would hand that memory to others, while each replay went on writing to it.
    raise DeviceError(
        f"an op asked for {nbytes:,} bytes while a CUDA graph was being captured; this is a bug in "
        "Lamella, which plan=False avoids"
    )


def capture(launches: Sequence[BoundLaunch]) -> BoundLaunch:
    return _Graph(launches)
