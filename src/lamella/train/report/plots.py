"""The report's plots, each as the text of an SVG element."""

import functools
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.extras import require
from lamella.train.metrics.ranking import Curve
from lamella.train.profiling import PHASES, LayerProfile
from lamella.train.report.calibration import Reliability
from lamella.train.report.findings import Distribution

# Told apart with any common kind of colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6f4fa3", "#555555")
_STYLE = {
    "text.parse_math": False,  # A name may hold dollar signs.
    "svg.fonttype": "none",
    "svg.hashsalt": "lamella",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#57606a",
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "lines.linewidth": 1.6,
}
_GUIDE = {"ls": ":", "c": "#8c959f", "lw": 1}
_BINS, _CURVE_POINTS, _LONGEST_NAME = 30, 500, 24
#: A line is broken at a step that is so many times the usual one, which a long weekend is not.
_GAP = 5
_P = ParamSpec("_P")


def load_matplotlib(part: str = "figure") -> Any:
    return require(f"matplotlib.{part}", "report", "the report")


def _plot(draw: Callable[Concatenate[Any, _P], None]) -> Callable[_P, str]:
    """Gives `draw` its axes. It touches neither pyplot nor the user's own style."""

    @functools.wraps(draw)
    def svg(*args: _P.args, **kwargs: _P.kwargs) -> str:
        with load_matplotlib("style").context(["default", _STYLE]), warnings.catch_warnings():
            # The browser draws the text, with fonts that matplotlib may lack.
            warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
            figure = load_matplotlib().Figure(figsize=(3.7, 3), layout="constrained")
            draw(figure.subplots(), *args, **kwargs)
            stream = io.StringIO()
            unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            figure.savefig(stream, format="svg", metadata=unsigned)
        text = stream.getvalue()
        return text[text.index("<svg") :]

    return svg


def short(name: str, longest: int = _LONGEST_NAME) -> str:
    """Fit for a plot, where a leading underscore would hide a legend's entry."""
    text = "".join(letter if letter.isprintable() else "?" for letter in name)
    if len(text) > longest:
        text = f"{text[: longest // 2]}\u2026{text[1 - longest // 2 :]}"
    return f" {text}" if text.startswith("_") else text


@_plot
def learning_curve(
    axes: Any, name: str, series: Mapping[str, Mapping[float, float]], baseline: float | None
) -> None:
    for colour, (label, points) in zip(COLOURS, series.items(), strict=False):
        marker = "o" if len(points) <= 30 else None
        if points:
            axes.plot([*points], [*points.values()], c=colour, marker=marker, ms=3, label=label)
    if baseline is not None:
        axes.axhline(baseline, **_GUIDE, label="always the commonest class")
    axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    axes.set(title=short(name), xlabel="epoch")
    axes.grid(axis="y", alpha=0.25)
    axes.legend()


@_plot
def roc(axes: Any, curves: Mapping[str, Curve], title: str, *, logarithmic: bool = False) -> None:
    for colour, (name, curve) in zip(COLOURS, curves.items(), strict=False):
        signal, background = curve.efficiencies()
        # Evenly along the curve, and closer where little background passes.
        path = np.abs(np.diff(signal, prepend=0)) + np.abs(np.diff(background, prepend=0))
        path += np.abs(np.diff(np.log10(background.clip(1e-6)), prepend=-6)) / 6
        stops = np.linspace(0, path.sum(), _CURVE_POINTS)
        kept = np.unique([0, *np.searchsorted(path.cumsum()[:-1], stops), len(path) - 1])
        signal, background = signal[kept], background[kept]
        if logarithmic:
            passing = background > 1e-12  # Signed weights cancel only up to rounding.
            axes.semilogy(signal[passing], 1 / background[passing], c=colour, label=short(name))
        else:
            axes.plot(signal, 1 - background, c=colour, label=f"{short(name)}: {curve.area():.4f}")
    if logarithmic:
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
        axes.set(ylabel="1 / background efficiency")
        axes.legend(loc="upper right")
    else:
        axes.plot([0, 1], [1, 0], **_GUIDE)
        axes.set(ylabel="background rejection", ylim=(0, 1.02))
        axes.legend(loc="lower left", title="area", alignment="left")
    axes.set(title=title, xlabel="signal efficiency", xlim=(0, 1.01))
    axes.grid(alpha=0.25)


@_plot
def distributions(
    axes: Any,
    groups: Mapping[str, Sequence[Distribution]],
    title: str,
    label: str,
    limits: tuple[float, float] | None = None,
) -> None:
    """Each group's training data as an area, and its test data, if any, as points."""
    values = np.concatenate([part.values for parts in groups.values() for part in parts])
    limits = limits or _range(values[np.isfinite(values)])
    edges = np.linspace(*limits, _BINS + 1)
    width, centres = edges[1] - edges[0], (edges[1:] + edges[:-1]) / 2
    for colour, (name, parts) in zip(COLOURS, groups.items(), strict=False):
        for part, side in zip(parts, ("training", "test"), strict=False):
            if not part.usable:
                continue
            shares = np.histogram(part.values.clip(*limits), edges, weights=part.weights)[0]
            shares = shares / part.weights.sum()
            legend = f"{short(name)}, {side}" if name else side
            if side == "training":
                axes.stairs(shares / width, edges, fill=True, fc=colour, alpha=0.25, label=legend)
                axes.stairs(shares / width, edges, ec=colour, lw=0.8)
            else:
                errors = np.sqrt(np.abs(shares * (1 - shares)) / part.effective_count) / width
                points = [values[shares != 0] for values in (centres, shares / width, errors)]
                axes.errorbar(*points, fmt="o", c=colour, ms=2.5, lw=0.8, label=legend)
    axes.set(title=title, xlabel=label, ylabel="density", xlim=limits)
    top, room = axes.get_ylim()[1], 1.25
    if top * width > 0.6:  # One bin holds most, and would flatten the tails.
        axes.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(1e-2 / width)))
        axes.yaxis.set_major_formatter("{x:g}")
        room = 20 if len(groups) > 1 else 4  # For the legend.
    axes.set_ylim(min(axes.dataLim.ymin, 0), room * top)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="upper center" if len(groups) > 1 else "upper right")


@_plot
def calibration(axes: Any, curves: Mapping[str, Reliability], title: str) -> None:
    predicted = np.concatenate([curve.predicted for curve in curves.values()]).clip(1e-7)
    low, high = 0.0, 1.0
    if np.median(predicted) < 0.1:  # On linear axes, a rare class would lie in a corner.
        low, high = predicted.min() / 4, min(predicted.max() * 4, 1)
        axes.set(xscale="log", yscale="log")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("")
    for colour, (name, (x, y, errors)) in zip(COLOURS, curves.items(), strict=False):
        x, below, above = x.clip(low, high), y < low, y > high
        bars = np.abs(np.array([y - errors, y + errors]).clip(low, high) - y.clip(low, high))
        look = {"c": colour, "ms": 3.5, "clip_on": False}
        axes.errorbar(x, y.clip(low, high), bars, fmt="none", lw=0.8, c=colour)
        axes.plot(x[~(below | above)], y[~(below | above)], "o", label=short(name), **look)
        for beyond, marker, end in ((below, "v", low), (above, "^", high)):
            if beyond.any():
                axes.plot(x[beyond], np.full(beyond.sum(), end), marker, **look)
    axes.plot([low, high], [low, high], **_GUIDE)
    axes.set(title=title, xlabel="score", ylabel="true share", xlim=(low, high), ylim=(low, high))
    axes.grid(alpha=0.25)
    axes.legend(loc="upper left")


@_plot
def importance(axes: Any, features: Sequence[tuple[str, float, float]], score: str) -> None:
    names, *numbers = zip(*features, strict=True)
    falls, errors = np.nan_to_num(numbers, posinf=0, neginf=0)
    axes.figure.set_size_inches(5.6, 0.8 + 0.23 * len(names))
    axes.barh(range(len(names)), falls, xerr=errors, color=COLOURS[0], error_kw={"lw": 0.9})
    axes.set_yticks(range(len(names)), [short(name, 32) for name in names])
    axes.axvline(0, c=_STYLE["axes.edgecolor"], lw=0.8)
    axes.set(xlabel=f"fall in {score} when shuffled", ylim=(len(names) - 0.4, -0.6))
    axes.grid(axis="x", alpha=0.25)


@_plot
def confusion(axes: Any, matrix: Buffer, names: Sequence[str], title: str) -> None:
    totals = matrix.sum(1, keepdims=True)
    shares = np.divide(matrix, totals, out=np.full(matrix.shape, np.nan), where=totals != 0)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    if len(names) <= 12:
        labels = [short(name) for name in names]
        slanted = {"rotation": 40, "ha": "right"} if len("".join(labels)) > 24 else {}
        axes.set_xticks(range(len(names)), labels, **slanted)
        axes.set_yticks(range(len(names)), labels)
        few = len(names) <= 5
        for (row, column), share in np.ndenumerate(shares):
            text = f"{share:.1%}" if few else f"{100 * share:.0f}"
            look = {"color": "white" if share > 0.55 else "#1f2328", "size": 9 if few else 7}
            if not np.isnan(share):
                axes.text(column, row, text, ha="center", va="center", **look)
    else:
        axes.figure.colorbar(image)
    axes.set(title=title, xlabel="predicted", ylabel="true")
    axes.spines[:].set_visible(False)


@_plot
def response(axes: Any, targets: Buffer, outputs: Buffer, weights: Buffer, title: str) -> None:
    low, high = _range(np.concatenate([targets, outputs]))
    edges = np.linspace(low, high, 2 * _BINS + 1)
    outputs, targets = outputs.clip(low, high), targets.clip(low, high)
    cells = np.histogram2d(outputs, targets, edges, weights=weights)[0]
    # Light to dark blue; a cell whose weight is negative is red.
    largest = np.abs(cells).max() or 1
    shades = np.ma.masked_equal(np.sign(cells) * (0.25 + 0.75 * np.abs(cells) / largest), 0)
    place = {"extent": (low, high, low, high), "origin": "lower", "aspect": "auto"}
    axes.imshow(shades, cmap="RdBu", vmin=-1, vmax=1, interpolation="none", **place)
    axes.plot([low, high], [low, high], c=COLOURS[1], lw=0.8)
    axes.set(title=title, xlabel="target", ylabel="prediction")


@_plot
def over_time(
    axes: Any, when: Buffer, truth: Buffer, forecast: Buffer, title: str, label: str
) -> None:
    """Each is (windows, horizon). The first and the last step of the horizon are drawn."""
    axes.figure.set_size_inches(7.6, 3)
    moments, firsts = np.unique(when, return_index=True)
    axes.plot(*_broken(moments, truth.ravel()[firsts]), c="#1f2328", lw=1, label="truth")
    for colour, step in zip(COLOURS, sorted({0, when.shape[1] - 1}), strict=False):
        points = _broken(when[:, step], forecast[:, step])
        axes.plot(*points, ".-", c=colour, lw=1, ms=2, label=f"forecast {step + 1} ahead")
    if when.dtype.kind == "M":
        locator = axes.xaxis.get_major_locator()
        axes.xaxis.set_major_formatter(load_matplotlib("dates").ConciseDateFormatter(locator))
    axes.set(title=title, xlabel=short(label))
    axes.grid(alpha=0.25)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=3, borderaxespad=0)


def _broken(x: Buffer, y: Buffer) -> tuple[Buffer, Buffer]:
    """With NaN in the long gaps, so that no line is drawn over them."""
    steps = np.diff(x).astype(float)
    gaps = np.flatnonzero(steps > _GAP * (np.median(steps) if len(steps) else 0)) + 1
    return np.insert(x, gaps, x[gaps]), np.insert(y.astype(float), gaps, np.nan)


@_plot
def errors_ahead(axes: Any, errors: Buffer, title: str) -> None:
    ours, repeated = errors
    steps, marker = np.arange(1, len(ours) + 1), "o" if len(ours) <= 30 else None
    axes.plot(steps, ours, c=COLOURS[0], marker=marker, ms=3, label="forecast")
    axes.plot(steps, repeated, **_GUIDE, marker=marker, ms=3, label="last value")
    axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    axes.set(title=title, xlabel="steps ahead", ylabel="rmse", ylim=(0, None))
    axes.grid(axis="y", alpha=0.25)
    axes.legend()


@_plot
def times(axes: Any, layers: Sequence[LayerProfile]) -> None:
    axes.figure.set_size_inches(5.6, 1.1 + 0.24 * len(layers))
    start = np.zeros(len(layers))
    for colour, phase in zip(COLOURS, PHASES, strict=False):
        taken = np.array([1e3 * layer.seconds[phase] for layer in layers])
        axes.barh(range(len(layers)), taken, left=start, color=colour, label=phase)
        start += taken
    axes.set_yticks(range(len(layers)), [short(layer.name) for layer in layers])
    axes.set(xlabel="milliseconds", ylim=(len(layers) - 0.5, -0.5), xlim=(0, 1.03 * start.max()))
    axes.figure.legend(loc="outside upper right", ncols=len(PHASES))


def _range(values: Buffer) -> tuple[float, float]:
    """Without the far tails, which would squeeze the rest into one bin."""
    low, high = np.quantile(values, [0.001, 0.999]) if len(values) else (0, 0)
    margin = 0.03 * (high - low) + 1e-6 * abs(high) or 0.5
    return float(low - margin), float(high + margin)
