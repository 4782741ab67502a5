"""A history as curves and as a table, for the report and for notebooks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from lamella.core.errors import MissingExtraError
from lamella.core.markup import html_table
from lamella.train.report import page, plots

#: Of more epochs than this, a notebook's table has the first and the last ones.
_ROWS = 10


def curves(history: Sequence[Mapping[str, Any]], baselines: Mapping[str, float]) -> list[str]:
    """An SVG element for each metric, with its training and its validation values.

    Those that have a baseline come last, and show it.
    """
    series: dict[str, Any] = defaultdict(lambda: {"training": {}, "validation": {}})
    for number, record in enumerate(history, start=1):
        for key, value in record.items():
            if key != "epoch" and isinstance(value, int | float):
                side = "validation" if key.startswith("val_") else "training"
                series[key.removeprefix("val_")][side][record.get("epoch", number)] = value
    names = sorted(series, key=baselines.__contains__)
    return [plots.learning_curve(name, series[name], baselines.get(name)) for name in names]


def for_notebook(history: Sequence[Mapping[str, Any]]) -> str:
    numbers = [{k: v for k, v in x.items() if isinstance(v, int | float)} for x in history]
    keys = list(dict.fromkeys(key for record in numbers for key in record))
    rows = [[page.cell(record.get(key, "")) for key in keys] for record in numbers]
    if len(rows) > _ROWS:
        rows[_ROWS // 2 : -_ROWS // 2] = [["\u2026"] * len(keys)]
    try:
        drawn, note = "".join(curves(history, {})), ""
    except MissingExtraError as error:
        drawn, note = "", f"No curves: {error}"
    title = f"History of {len(history):,} epoch{'s' * (len(history) != 1)}"
    table = html_table(title, keys, rows, note, right=range(len(keys)))
    return f'{table}<div style="display: flex; flex-wrap: wrap">{drawn}</div>'
