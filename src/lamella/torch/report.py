"""Tells the user what Lamella took, what it left and why."""

import contextlib
import re
import textwrap
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from lamella.torch.compiled_graph import MARKER, CompiledGraph, watching
from lamella.torch.specialisation import Specialisation
from lamella.torch.tracing import target_name

_PYTORCH = str(Path(torch.__file__).parent)
_SHOWN = 3
_OUTSIDE = "outside Dynamo's graphs, where no back end sees it"


@dataclass
class Left:
    """Calls of one function that stay in PyTorch for one reason."""

    name: str
    reason: str
    calls: int = 0
    #: Their part of the whole, from 0 to 1.
    share: float = 0.0
    #: Where the user's code makes them.
    places: list[str] = field(default_factory=list)


@dataclass(repr=False)
class Report:
    """What `explain` found. Printing it gives all of this as text."""

    #: Lamella's part of the work, from 0 to 1.
    share: float = 0.0
    #: How many graphs Dynamo ran, and how many regions of them Lamella did.
    graphs: int = 0
    regions: int = 0
    #: How often Lamella ran each function.
    taken: Counter[str] = field(default_factory=Counter)
    left: list[Left] = field(default_factory=list)
    #: Where Dynamo ended a graph early, and why.
    breaks: list[str] = field(default_factory=list)
    #: Faults of Lamella's own. What they concern ran in PyTorch.
    failures: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        lines = [
            f"Lamella runs {self.share:.0%} of the work, in {_counted(self.regions, 'region')} "
            f"of {_counted(self.graphs, 'graph')}."
        ]
        if self.taken:
            lines += ["Taken:", _listed(self.taken.most_common(), "  ")]
        if self.left:
            lines.append("Left to PyTorch:")
        if outside := [left for left in self.left if left.reason == _OUTSIDE]:
            lines.append(f"  {sum(left.share for left in outside):4.0%}  {_OUTSIDE}")
            lines.append(_listed([(left.name, left.calls) for left in outside], " " * 8))
        for left in self.left:
            if left.reason == _OUTSIDE:
                continue
            lines.append(f"  {left.share:4.0%}  {left.name} ({left.calls}): {left.reason}")
            lines += [f"        {place}" for place in left.places[:_SHOWN]]
            if len(left.places) > _SHOWN:
                lines.append(f"        and {len(left.places) - _SHOWN} more")
        for title, items in ("Graph breaks:", self.breaks), ("Faults of Lamella:", self.failures):
            lines += [title, *(f"  {item}" for item in items)] if items else []
        return "\n".join(lines)


def explain(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Reports what Lamella takes of a module or a function, what it leaves to PyTorch, and why.

    The model may be compiled already. It is called twice with these arguments. A module's buffers
    and the random state are put back afterwards.
    """
    marks = ("_torchdynamo_orig_callable", "_orig_mod", "_compiled_call_impl")
    compiled = any(getattr(model, mark, None) is not None for mark in marks)
    run = model if compiled else torch.compile(model, backend="lamella")
    causes = torch._dynamo.utils.counters["graph_break"]
    before = causes.copy()
    with _state_kept(model):
        run(*args, **kwargs)
        with watching() as seen, _profiler() as profile:
            run(*args, **kwargs)
    report = summarise(seen)
    # Where a break leaves no graph at all, only Dynamo's count of it remains.
    for cause in map(_first_line, causes - before):
        if not any(cause in known for known in report.breaks):
            report.breaks.append(cause)
    _add_outside(report, profile.function_events)
    return report


def _profiler() -> Any:
    """The older one, for as long as PyTorch has it, since the newer prints lines of its own."""
    try:
        from torch.autograd.profiler_legacy import profile
    except ImportError:
        return torch.autograd.profiler.profile()
    with warnings.catch_warnings(action="ignore"):
        return profile()


def summarise(seen: Iterable[tuple[CompiledGraph, Specialisation]]) -> Report:
    """Shares are of eager PyTorch's estimated time."""
    report, left, total = Report(), dict[tuple[str, str], Left](), 0.0

    def leave(name: str, reason: str, work: float, place: str) -> None:
        entry = left.setdefault((name, reason), Left(name, reason))
        entry.calls, entry.share = entry.calls + 1, entry.share + work
        _add_once(entry.places, place)

    for graph, made in seen:
        report.graphs += 1
        _add_once(report.breaks, _break_of(graph.module))
        _add_once(report.failures, *made.failures)
        if made.reason:
            nodes = [node for node in graph.module.graph.nodes if node.op.startswith("call")]
            work = max([len(nodes), *(work for _, work in graph.specialisations.values())])
            total += work
            leave("a whole graph", made.reason, work, _place_of(nodes[0]) if nodes else "")
        regions = {id(x.region): x.region for x in made.outcomes if x.region is not None}
        report.regions += sum(not region.refusals for region in regions.values())
        for region in regions.values():
            _add_once(report.failures, *region.failures)
        for outcome in made.outcomes:
            name, reason = target_name(outcome.node), outcome.reason
            if name == "compiled_body":  # Its body is a graph of its own.
                continue
            total += outcome.work
            if reason or outcome.region.refusals:
                reason = reason or outcome.region.refusals[-1]
                leave(name, reason, outcome.work, _place_of(outcome.node))
            else:
                report.taken[name] += 1
                report.share += outcome.work
    report.left = sorted(left.values(), key=lambda entry: -entry.share)
    _rescale(report, 1 / (total or 1))
    return report


def _add_outside(report: Report, events: Any) -> None:
    """Ops that ran outside every graph have no estimate, so their share is of the measured time."""
    outside, total = dict[str, Left](), 0.0
    for event in events:
        parents = list(_parents_of(event))
        if any(name == MARKER or name.startswith("aten::") for name in parents):
            continue
        if event.name == MARKER or event.name.startswith("aten::"):
            total += event.cpu_time_total
        if event.name.startswith("aten::"):
            name = event.name.removeprefix("aten::")
            entry = outside.setdefault(name, Left(name, _OUTSIDE))
            entry.calls, entry.share = entry.calls + 1, entry.share + event.cpu_time_total
    for entry in outside.values():
        entry.share /= total or 1
    _rescale(report, max(0, 1 - sum(entry.share for entry in outside.values())))
    report.left = sorted([*report.left, *outside.values()], key=lambda entry: -entry.share)


def _parents_of(event: Any) -> Iterator[str]:
    while (event := event.cpu_parent) is not None:
        yield event.name


def _rescale(report: Report, factor: float) -> None:
    report.share *= factor
    for entry in report.left:
        entry.share *= factor


@contextlib.contextmanager
def _state_kept(model: Any) -> Iterator[None]:
    buffers = list(model.buffers()) if isinstance(model, torch.nn.Module) else []
    copies = [(x, x.detach().clone()) for x in buffers if not torch.nn.parameter.is_lazy(x)]
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        for buffer, copy in copies:
            buffer.data = copy if buffer.shape != copy.shape else buffer.data.copy_(copy)


def _place_of(node: Any) -> str:
    """The innermost line of the user's own code, and the module that makes the call."""
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    lines = [f"{Path(file).name}:{line}" for file, line in frames if not file.startswith(_PYTORCH)]
    modules = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    names = [".".join(re.findall(r"\w+", path)[2:]).replace("_modules.", "") for path in modules]
    return ", ".join([*lines[-1:], *(f"module {name}" for name in names[-1:] if name)])


def _break_of(module: Any) -> str:
    cause = getattr(module, "compile_subgraph_reason", None)
    if cause is None or not cause.graph_break:
        return ""
    frames = [frame for frame in cause.user_stack if not frame.filename.startswith(_PYTORCH)]
    reason = _first_line(cause.reason).replace("step_unsupported", "Dynamo cannot trace this")
    if not frames:
        return reason
    source = f"\n        {frames[-1].line}" if frames[-1].line else ""
    return f"{Path(frames[-1].filename).name}:{frames[-1].lineno}: {reason}{source}"


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0]


def _add_once(items: list[str], *new: str) -> None:
    items += [item for item in dict.fromkeys(new) if item and item not in items]


def _listed(counts: Iterable[tuple[str, int]], indent: str) -> str:
    text = ", ".join(f"{name}\0({count})" for name, count in counts)
    return textwrap.fill(text, 100, initial_indent=indent, subsequent_indent=indent).replace(
        "\0", " "
    )


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
