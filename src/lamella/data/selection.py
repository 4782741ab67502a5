"""Which of a source's columns are the inputs, the labels and the weights, and which rows count."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from lamella.core import checks
from lamella.core.errors import ArgumentError, ArgumentTypeError, ShapeError
from lamella.core.spelling import matched, near_misses
from lamella.data import non_features
from lamella.data.columns import Column
from lamella.data.fields import SCALARS, Key, Per, keyed, of_role
from lamella.data.formulas import patterns
from lamella.data.formulas.expressions import Expression
from lamella.data.model_schema import ModelSchema
from lamella.data.per_object import Objects, list_of
from lamella.data.provenance import Rows
from lamella.data.table import Table
from lamella.data.table_samples import TableSamples

_USUAL_FEATURES = ("x", "images", "features")
_USUAL_LABELS = ("y", "label", "labels", "target", "targets")


class Applied(NamedTuple):
    fields: dict[Key, Column]
    #: Which rows and columns of the table the inputs are.
    rows: Rows
    #: For the tables that follow.
    selection: "Selection"
    #: The features that are lists, by the name of their collection. Only the first table tells.
    collections: dict[str, list[str]]


@dataclass(frozen=True)
class Selection:
    """The expressions of each field. The first table settles what the user left open."""

    texts: Mapping[Key, list[str]]
    cut: str | None
    #: Whether to look for a label by its usual names.
    seeks_label: bool
    #: Whether the features are simply the columns that were left over.
    by_default: bool = False
    #: Within each of these, two names are known to be two columns, however alike they are.
    model_names: frozenset[str] = frozenset()
    first_names: frozenset[str] = frozenset()
    per: Per | None = None
    #: Whether a list of features that cannot form one input may form several.
    may_regroup: bool = False
    is_first: bool = True
    #: The inputs of free length, with their numbers of features.
    lists: Mapping[Key, int | None] = field(default_factory=dict)

    def resolved(
        self, table: Table, schema: ModelSchema, by_class: bool = False, ignore: Sequence[str] = ()
    ) -> "Selection":
        others = {
            key: patterns.expanded(names, table, table.names)
            for key, names in self.texts.items()
            if key[0] != "x"
        }
        for key, names in others.items():
            others[key] = in_order(names, schema.targets_of(key)) if key[0] == "y" else names
        if self.seeks_label and _holds(table, itertools.chain(*schema.targets.values())):
            others |= {key: list(names) for key, names in schema.targets.items()}
        if table.weight is not None:
            others.setdefault(("weights", None), [table.weight])
        per = self.per
        if per is None and schema.per and list_of(table, schema.per.collection):
            per = schema.per  # A table without such lists has a row for each object already.
        links = [] if per is None else Objects(table, per).links()
        free = _unused(table.names, itertools.chain(*others.values(), ignore, links), table)
        inputs = {key: names for key, names in self.texts.items() if key[0] == "x"}
        # A pattern must not sweep up the label or the weight.
        given = patterns.spelt_out(itertools.chain(*inputs.values()), table)
        plain = [text for text in given if not patterns.is_pattern(text, table)]
        spare = _unused(free, plain, table)
        label = None if of_role("y", others) else _usual(spare, _USUAL_LABELS)
        matchable = [name for name in free if name != label]
        texts = {key: patterns.expanded(names, table, matchable) for key, names in inputs.items()}
        if label is not None and self.seeks_label:
            others["y", None] = [label]
        _expect_labels(table, others)
        labelled = by_class or of_role("y", others) is not None
        if not texts:
            found = self._features(table, free, label, labelled)
            if per is not None and isinstance(found, dict):  # The objects decide the inputs.
                found = list(itertools.chain(*found.values()))
            texts = keyed("x", found)
        by_default = not inputs and table.chosen is None
        known = frozenset(schema.column_names), frozenset(table.names)
        return Selection(
            texts | others, self.cut, False, by_default, *known, per, not schema.shapes
        )

    def apply(self, table: Table, named_classes: bool = False, missing: bool = False) -> Applied:
        _expect_labels(table, self.texts)
        expressions = {
            key: [Expression(text, table) for text in texts] for key, texts in self.texts.items()
        }
        cuts = [] if self.cut is None else [Expression(self.cut, table)]
        every = [*itertools.chain(*expressions.values()), *cuts]
        features = [part for key, parts in expressions.items() if key[0] == "x" for part in parts]
        table.keeps_padding |= any(f in part.text for part in features for f in ("fill(", "Alt$("))
        found = {wanted: name for each in every for wanted, name in each.spellings.items()}
        for wanted in near_misses(found, self.model_names, self.first_names):
            raise ArgumentError(
                f"{table.origin} has no {table.noun} {wanted!r}, and {found[wanted]!r} may be "
                "another quantity; if it is not, spell the two alike"
            )
        columns = table.columns([name for expression in every for name in expression.names])
        check_counts(table.origin, {repr(name): column for name, column in columns.items()})
        samples = TableSamples(table, columns, self.per, features, every)
        if cuts:
            samples.cut(cuts[0])
        collections = samples.collections(features) if self.is_first else {}
        if self.may_regroup and self.is_first and (listed := expressions.get(("x", None))):
            inputs = keyed("x", samples.inputs(listed, collections, self.by_default))
            others = {key: parts for key, parts in expressions.items() if key[0] != "x"}
            expressions = inputs | others
        fields = {}
        for key, parts in expressions.items():
            if key[0] == "y" and len(parts) == 1 and parts[0].is_name:
                fields[key] = samples.labels(parts[0], named_classes and key[1] is None)
            else:
                is_input, lists = key[0] == "x", self.lists.get(key) == len(parts)
                fields[key] = samples.field(parts, is_input, missing and is_input, lists)
        texts = {key: [part.text for part in parts] for key, parts in expressions.items()}
        free = {key: x.sample_shape[0] for key, x in fields.items() if key[0] == "x" and x.ragged}
        settled = replace(self, texts=texts, per=samples.per, is_first=False, lists=free)
        return Applied(fields, samples.rows(features), settled, collections)

    def _features(self, table: Table, free: list[str], label: str | None, labelled: bool) -> Any:
        """All columns that are not used otherwise, unless one has a usual name for the input."""
        if table.chosen is not None:
            return table.chosen
        others = [name for name in free if name != label]
        usual = _usual(others, _USUAL_FEATURES)
        if usual and (len(others) == 1 or table.columns([usual])[usual].sample_shape):
            return [usual]
        # A y among single numbers may well be a coordinate.
        if label is not None and label.lower() == "y" and not self.seeks_label:
            others = free if usual else others
        columns, left_out = _feature_columns(table, others, labelled)
        others = list(columns)
        arrays = [name for name in others if columns[name].sample_shape]
        unlabelled = self.seeks_label and label is None and len(arrays) > 1
        coordinate = self.seeks_label and usual and label is not None and label.lower() == "y"
        if not others or unlabelled or (coordinate and len(others) > 1):
            raise ArgumentError(
                f"{table.origin} holds {table.names}; "
                "say which are the features and which is the label"
            )
        if left_out:
            non_features.announce(left_out)
        scalars = [name for name in others if not columns[name].sample_shape]
        inputs = ({SCALARS: scalars} if scalars else {}) | {name: [name] for name in arrays}
        return inputs if len(inputs) > 1 else others


def selection(
    features: Any, label: Any, weight: Any, cut: Any, per: Per | None = None
) -> Selection:
    """`label` is False where there is to be none."""
    if not isinstance(cut, str | None):
        raise ArgumentTypeError(f"cut must be text such as 'pt > 20', got {cut!r}")
    if isinstance(features, Mapping) and not keyed("x", features):
        raise ArgumentError("the dict of features is empty")
    if not isinstance(weight, str | None):
        raise ArgumentTypeError(
            f"weight must be a column's name, a formula, or a dict by class or file, got {weight!r}"
        )
    given = keyed("x", features) | keyed("y", None if label is False else label)
    texts = {}
    for key, names in (given | keyed("weights", weight)).items():
        texts[key] = list(names) if checks.is_sequence(names) else [names]
        if not texts[key] or not all(isinstance(name, str) for name in texts[key]):
            what = "features" if key[0] == "x" else "label"
            raise ArgumentTypeError(f"{what} must be a name or a list of names, got {names!r}")
    return Selection(texts, cut if cut and cut.strip() else None, label is None, per=per)


def in_order(names: list[str], wanted: Sequence[str] | None) -> list[str]:
    """The `wanted` names, if they are these in any order."""
    same = wanted and len(wanted) == len(names) and set(matched(wanted, names)) == set(names)
    return list(wanted) if wanted and same else names


def check_counts(origin: str, columns: Mapping[str, Column]) -> None:
    for (first, leading), (name, column) in itertools.pairwise(columns.items()):
        if len(column) != len(leading):
            raise ShapeError(
                f"{origin}: {len(leading)} rows of {first} came with {len(column)} rows of {name}"
            )


def _expect_labels(table: Table, texts: Mapping[Key, list[str]]) -> None:
    labels = (text for key, listed in texts.items() if key[0] == "y" for text in listed)
    names = [name for text in labels for name in Expression(text, table).names]
    if own := [name for name in names if not table.is_attached(name)]:
        table.expect_labels(own)


def _holds(table: Table, texts: Iterable[str]) -> bool:
    """Whether the table has all the columns that these names and formulas need."""
    try:
        expressions = [Expression(text, table) for text in texts]
    except ArgumentError:
        return False
    return not near_misses({a: b for each in expressions for a, b in each.spellings.items()})


def _feature_columns(
    table: Table, names: list[str], labelled: bool
) -> tuple[dict[str, Column], dict[str, str]]:
    """The columns that may be features, and what the others are."""
    named = non_features.by_name(names)
    columns = table.columns([table.require(name) for name in names if name not in named])
    if named and not columns:
        columns = table.columns(names)
        arrays = {name: column for name, column in columns.items() if column.sample_shape}
        if not arrays and not labelled:  # There is nothing to give away.
            return columns, {}
        if not arrays:
            raise ArgumentError(
                f"{table.origin} has no features, but only {non_features.described(named)}; "
                "to learn from those, name them as the features"
            )
        return arrays, {name: kind for name, kind in named.items() if name not in arrays}
    found = non_features.by_values(columns)
    if len(found) == len(columns):  # A curve is sampled at 0, 1, 2, ...
        return columns, named
    return {name: column for name, column in columns.items() if name not in found}, named | found


def _usual(names: list[str], usual: tuple[str, ...]) -> str | None:
    found = [name for name in names if name.lower() in usual]
    return found[0] if len(found) == 1 else None


def _unused(names: list[str], texts: Iterable[str], table: Table) -> list[str]:
    used = {name for text in texts for name in Expression(text, table).names}
    return [name for name in names if name not in used]
