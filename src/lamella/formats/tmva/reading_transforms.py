"""The converter of a weight file's transformations."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from lamella import nn
from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError
from lamella.formats import limits
from lamella.formats.importing import Builder, Node
from lamella.formats.refusals import UnsupportedError
from lamella.formats.tmva import cdf
from lamella.formats.tmva.document import flag, integer, last, listed, matrix, numbers, real, text
from lamella.nn.interface import Transform

#: A few bytes of a file can ask for a large table.
MOST_STATE = 2**25
_ARRAY_VARIABLE = (
    "this TMVA model transforms an array variable. TMVA's Reader finds variables by name, so it "
    "applies the transformation to the first element alone, and so does this model, to give the "
    "same answers. That is not how TMVA trained it, so consider training it again"
)
_ONE_INVERSE = (
    "this TMVA model transforms its targets more than once. TMVA's Reader undoes only the first "
    "transformation, and so does this model, to give the same answers. They are not in the "
    "targets' units, so consider training it again"
)

_uncentred = partial(nn.Decorrelate, keep_zero=True)

#: For each column that is set: the entry of the selection that sets it, and the column it reads.
Routes = dict[int, tuple[int, int]]


class TransformReader:
    """Turns transformations into layers for the variables, and into `target_step`."""

    def __init__(
        self, variables: Sequence[Element], targets: Sequence[Element], notices: list[str]
    ) -> None:
        self.target_step: Transform | None = None
        self._counts = {"Variable": len(variables), "Target": len(targets)}
        self._notices, self._state = notices, 0
        self._columns: dict[tuple[str, str, str | None], int] = {}
        for kind, items in (("Variable", variables), ("Target", targets)):
            for column, item in enumerate(items):
                for key in ("Label", "Expression"):
                    self._columns.setdefault((kind, key, item.get(key)), column)

    def convert(self, builder: Builder, node: Node, x: nn.Symbol) -> nn.Symbol:
        element, name = node.spec, text(node.spec, "Name")
        if name not in ("Normalize", "Gauss", "Decorrelation", "PCA"):
            raise UnsupportedError(f"the transformation {name[:80]!r} is not supported")
        sources, routes = self._selection(element)
        count = len(sources)
        if name in ("Decorrelation", "PCA"):
            return builder.add(self._mixing(element, sources, routes["Variable"]), x)
        make = self._scaling if name == "Normalize" else self._ranking
        if routes["Target"] and self.target_step is not None:
            self._notices.append(_ONE_INVERSE)
        elif routes["Target"]:
            if _moves(routes["Target"]):
                raise UnsupportedError("rearranged targets are not supported")
            self.target_step = make(element, count, "Target", routes["Target"])
        if _moves(routes["Variable"]):
            x = builder.add(self._rearranging(routes["Variable"]), x)
        if routes["Variable"]:
            x = builder.add(make(element, count, "Variable", routes["Variable"]), x)
        return x

    def _selection(self, element: Element) -> tuple[list[int], dict[str, Routes]]:
        """The variable that each entry reads, or -1; and the routes of variables and targets."""
        if element.find("Selection") is None:
            return self._everything(element)
        reads = listed(last(element, "Selection/Input"), "Input", "NInputs")
        writes = listed(last(element, "Selection/Output"), "Output", "NOutputs")
        kinds = [text(item, "Type", ("Variable", "Target", "Spectator")) for item in reads]
        if kinds != [item.get("Type") for item in writes]:
            raise UnsupportedError("its outputs are not of the same types as its inputs")
        routes: dict[str, Routes] = {"Variable": {}, "Target": {}}
        sources = []
        for entry, (kind, read, write) in enumerate(zip(kinds, reads, writes, strict=True)):
            if kind in routes:
                column = self._column(kind, write)
                if column in routes[kind]:
                    self._notices.append(_ARRAY_VARIABLE)
                routes[kind][column] = (entry, self._column(kind, read))
            sources.append(self._column(kind, read) if kind == "Variable" else -1)
        return sources, {kind: dict(sorted(found.items())) for kind, found in routes.items()}

    def _everything(self, element: Element) -> tuple[list[int], dict[str, Routes]]:
        """Until ROOT 5.28 a transformation took all variables, and Normalize the targets too."""
        variables = range(self._counts["Variable"])
        targets = range(self._counts["Target"] if element.get("Name") == "Normalize" else 0)
        return [*variables, *(-1 for _ in targets)], {
            "Variable": {column: (column, column) for column in variables},
            "Target": {column: (len(variables) + column, column) for column in targets},
        }

    def _column(self, kind: str, item: Element) -> int:
        keys = [(kind, key, text(item, key)) for key in ("Label", "Expression")]
        if not (found := [self._columns[key] for key in keys if key in self._columns]):
            raise FormatError(f"it selects {keys[0][2][:80]!r}, which is no {kind.lower()}")
        return min(found)

    def _built(self, make: Callable[..., Any], kind: str, routes: Routes, state: int) -> Any:
        """`state` is how many numbers it holds per column."""
        count = self._counts[kind]
        self._state += state * count
        limits.check_count("numbers in transformations", self._state, MOST_STATE)
        layer = make(columns=None if len(routes) == count else tuple(routes))
        layer.build_once([(count,)])
        return layer

    def _scaling(self, element: Element, count: int, kind: str, routes: Routes) -> Transform:
        ranges = self._ranges(element)
        if sorted(ranges) != list(range(count)):
            raise FormatError(f"it needs a <Range> for each of its {count} inputs")
        ends = [
            [np.float32(real(ranges[entry], end)) for entry, _ in routes.values()]
            for end in ("Min", "Max")
        ]
        keep_zero = element.get("UseOffsetOrNot") == "NoOffset"
        make = partial(nn.MinMax, -1, 1, keep_zero=keep_zero)
        layer: nn.MinMax = self._built(make, kind, routes, 3)
        return layer.set(*ends)

    def _ranges(self, element: Element) -> dict[int, Element]:
        """By the entry of the selection."""
        own = last(element, "Class")
        if element.find("Selection") is not None:
            return {integer(item, "Index", 0): item for item in last(own, "Ranges")}
        variables, targets = last(own, "Variables"), own.findall("Targets/Target")
        return {integer(item, "VarIndex", 0): item for item in variables} | {
            self._counts["Variable"] + integer(item, "TargetIndex", 0): item
            for item in (targets if self._counts["Target"] else ())
        }

    def _ranking(self, element: Element, count: int, kind: str, routes: Routes) -> Transform:
        flat = text(element, "FlatOrGauss", ("Flat", "Gauss")) == "Flat"
        entries = {integer(item, "VarIndex", 0): item for item in element.iterfind("Variable")}
        if sorted(entries) != list(range(count)):
            raise FormatError(f"it needs a <Variable> for each of its {count} inputs")
        make = partial(nn.Uniformize if flat else nn.Gaussianize, cdf.POINTS)
        layer: nn.Uniformize = self._built(make, kind, routes, 2 * cdf.POINTS)
        extend = cdf.extended if kind == "Variable" else cdf.extended_for_inverse
        tables = [
            extend(*cdf.sampled(*_histogram(last(entries[entry], "*/PDF"))))
            for entry, _ in routes.values()
        ]
        return layer.set(*np.swapaxes(tables, 0, 1))

    def _mixing(self, element: Element, sources: list[int], chosen: Routes) -> Transform:
        count = len(sources)
        if -1 in sources or not count:
            raise UnsupportedError("TMVA itself can mix only variables")
        shape = (count, count)
        if text(element, "Name") == "PCA":
            make: Any = nn.PCA
            mean = numbers(last(element, "Statistics"), count)
            rows = matrix(last(element, "Eigenvectors"), shape, ("NRows", "NCols")).T
        else:
            make = _uncentred
            mean, rows = np.zeros(count), matrix(last(element, "Matrix"), shape)
        if set(sources) != set(chosen):
            raise UnsupportedError("it sets other variables than it reads")
        layer: nn.PCA = self._built(make, "Variable", chosen, self._counts["Variable"])
        rows = rows[[entry for entry, _ in chosen.values()]]
        by_column = rows @ np.equal.outer(sources, list(chosen))
        if len(chosen) == count:
            return layer.set(mean[np.argsort(sources)], by_column)
        # Entries that read one column each have a mean of their own.
        return layer.set(np.linalg.lstsq(by_column, rows @ mean)[0], by_column)

    def _rearranging(self, routes: Routes) -> Transform:
        sources = [source for _, source in routes.values()]
        if set(sources) != set(routes):
            raise UnsupportedError("it sets other variables than it reads")
        layer: nn.PCA = self._built(_uncentred, "Variable", routes, self._counts["Variable"])
        return layer.set(np.zeros(len(routes)), np.equal.outer(sources, list(routes)))


def _moves(routes: Routes) -> bool:
    return any(column != source for column, (_, source) in routes.items())


def _histogram(pdf: Element) -> tuple[Buffer, Buffer]:
    """The edges and the contents."""
    if (pdf.get("InterpolMethod"), pdf.get("MinNSmooth"), pdf.get("MaxNSmooth")) != ("1", "0", "0"):
        raise UnsupportedError("only straight lines through an unsmoothed histogram are supported")
    histogram = last(pdf, "Histogram")
    contents = numbers(histogram, integer(histogram, "NBins"))
    if flag(histogram, "HasEquidistantBins"):
        edges = np.linspace(real(histogram, "XMin"), real(histogram, "XMax"), len(contents) + 1)
    else:
        edges = numbers(last(pdf, "HistogramBinning"), len(contents) + 1)
    if (np.diff(edges) < 0).any() or edges[0] == edges[-1]:
        raise FormatError("the edges of a histogram are not in rising order")
    return edges, contents
