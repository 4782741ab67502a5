"""The header of a saved model, in C, which is also its manual."""

from collections.abc import Iterator, Sequence

from lamella import nn
from lamella.compiler.standalone.executable import Length
from lamella.data.model_schema import PER
from lamella.formats.cpp.signature import BAD_FOLD, STATUSES, Array, FreeAxis, Signature
from lamella.formats.cpp.text import comment, quoted
from lamella.formats.recognising import CPP_MARK
from lamella.version import __version__

_ACTIVATIONS = {
    "softmax": "It holds probabilities, which add up to 1 along its first axis.",
    "sigmoid": "It holds probabilities, from a sigmoid.",
}


def mark() -> str:
    """The first line of both files, by which a later save knows that it may replace them."""
    return f"{CPP_MARK} {__version__}. Saving the model again replaces this file. */"


def header_text(signature: Signature, model: nn.Model, by: str | None) -> str:
    """`by` is what the folds go by, if there are any."""
    guard = f"LAMELLA_{signature.prefix}_H"
    types = {array.type for array in (*signature.inputs, *signature.outputs)}
    includes = ["stddef.h", *["stdbool.h"] * ("bool" in types)]
    includes += ["stdint.h"] * any(name.endswith("_t") for name in types)
    parts = [
        f"{mark()}\n#ifndef {guard}\n#define {guard}",
        "\n".join(f"#include <{name}>" for name in sorted(includes)),
        *_folds(signature, by),
        *_inputs(signature, model),
        *_outputs(signature, model),
        *_classes(signature, model),
        _statuses(signature),
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        *_functions(signature, model),
        "#ifdef __cplusplus\n}\n#endif",
        "#endif\n",
    ]
    return "\n\n".join(parts)


def _folds(signature: Signature, by: str | None) -> Iterator[str]:
    if by is not None:
        count = signature.macro("folds")
        text = (
            f"There is a model for each fold. The argument `fold` is the value of "
            f"{signature.macro('fold_by')} modulo {count}, from 0 up, which picks the model that "
            "was not trained on the sample."
        )
        lines = [f"#define {count} {signature.folds}"]
        yield "\n".join(
            [comment(text), *lines, f"#define {signature.macro('fold_by')} {quoted(by)}"]
        )


def _inputs(signature: Signature, model: nn.Model) -> Iterator[str]:
    first: dict[int | None, FreeAxis] = {}
    for array, item in zip(signature.inputs, model.graph.inputs, strict=True):
        features = (model.feature_names or {}).get(array.name)
        axis = len(array.shape) - 1 if item.channels_last else 0
        by_feature = features is not None and array.shape[axis : axis + 1] == (len(features),)
        notes, macros = [], _sizes(signature, array)
        for free in array.free_axes:
            assert free.place is not None
            length = signature.lengths[free.place]
            if (other := first.setdefault(free.place, free)) is not free:
                notes.append(f"{free.name} must equal {other.name}.")
            else:
                notes.append(f"{free.name} is {_valid(length)}.")
            macros += _limits(signature, free, length)
        if features:
            name = signature.macro(array.parameter, "features")
            notes.append(
                f"{name} has the formula for each {_indices(array)[axis]}."
                if by_feature
                else f"{name} has the columns that it is made of."
            )
            macros += _strings(name, features, signature.macro(array.parameter, "feature_count"))
        yield "\n".join([_description(signature, "input", array, notes), *macros])


def _outputs(signature: Signature, model: nn.Model) -> Iterator[str]:
    for array, activation in zip(signature.outputs, model.activation_names(), strict=True):
        macros = _sizes(signature, array)
        notes = [_ACTIVATIONS[activation]] if activation in _ACTIVATIONS else []
        classes = model.class_names or ()
        if activation == "sigmoid" and len(classes) == 2 and array.shape[:1] == (1,):
            notes.append("They are those of class 1.")
        targets = (model.target_names or {}).get(array.name)
        if targets and not classes and array.shape[:1] == (len(targets),):
            name = signature.macro(array.parameter, "names")
            notes.append(f"{name} has what each {_indices(array)[0]} was fitted to.")
            macros += _strings(name, targets)
        yield "\n".join([_description(signature, "output", array, notes), *macros])


def _classes(signature: Signature, model: nn.Model) -> Iterator[str]:
    if model.class_names:
        names, count = signature.macro("class_names"), signature.macro("class_count")
        text = comment(f"The classes in their order, as in: const char *names[] = {names};")
        yield "\n".join([text, *_strings(names, model.class_names, count)])


def _statuses(signature: Signature) -> str:
    meanings = STATUSES | ({BAD_FOLD: "there is no such fold"} if signature.folds else {})
    lines = (
        f"#define {signature.macro(name)} {code} /* {meaning} */"
        for code, (name, meaning) in enumerate(meanings.items(), start=1)
    )
    return "\n".join(
        [
            comment(
                f"What {signature.prefix}_predict returns if it fails. Otherwise it returns 0."
            ),
            *lines,
        ]
    )


def _functions(signature: Signature, model: nn.Model) -> Iterator[str]:
    room = (
        "The size of a workspace, which is the same for all samples. Take one from malloc for each "
        "thread. Nothing in it has to last from one call to the next."
    )
    yield f"{comment(room)}\n{signature.workspace_function()};"
    for axis in signature.computed_axes:
        text = comment("The length of that axis of an output, or -1 for bad lengths.")
        yield f"{text}\n{signature.length_function(axis)};"
    per = model.metadata.get(PER)
    collection = per.get("collection") if isinstance(per, dict) else None
    sample = f", which is one object of {quoted(collection)}" if collection else ""
    use = (
        f"Runs the model on one sample{sample}. Give raw values: the transforms are built in. The "
        "arrays must not overlap, and an empty one may be null. After an error, the outputs hold "
        "nothing of use."
    )
    threads = (
        "It allocates nothing and keeps no state, so any number of threads may call it at once."
    )
    yield f"{comment(use, threads)}\n{signature.predict_function()};"


def _description(signature: Signature, role: str, array: Array, notes: Sequence[str]) -> str:
    title = f"The {role} {quoted(array.name)}:"
    return comment(title, _layout(signature, array), *[" ".join(notes)] * bool(notes))


def _indices(array: Array) -> list[str]:
    rank = len(array.shape)
    return [*"ijkl"[:rank]] if rank <= 4 else [f"i{axis}" for axis in range(rank)]


def _layout(signature: Signature, array: Array) -> str:
    def extent(axis: int | FreeAxis) -> str:
        if isinstance(axis, int):
            return str(axis)
        return f"{signature.prefix}_{axis.name}(...)" if axis.place is None else axis.name

    extents, indices = [*map(extent, array.shape)], _indices(array)
    text = f"  {array.type} {array.parameter}{''.join(f'[{n}]' for n in extents or ['1'])}"
    if len(extents) < 2:
        return text
    place = indices[0]
    for n, index in zip(extents[1:], indices[1:], strict=True):
        place = f"{place if place.isalnum() else f'({place})'} * {n} + {index}"
    return f"{text}\n  Element ({', '.join(indices)}) is {array.parameter}[{place}]."


def _sizes(signature: Signature, array: Array) -> list[str]:
    name = signature.macro(array.parameter, "max_size" if array.free_axes else "size")
    return [f"#define {name} {array.most}"]


def _valid(length: Length) -> str:
    steps = f" in steps of {length.step}" if length.step > 1 else ""
    least = _least(length)
    return f"{'0, or ' * (length.may_be_empty and least > 0)}from {least} to {length.most}{steps}"


def _least(length: Length) -> int:
    """It is 0 where that is simply the first of the valid lengths."""
    return 0 if length.may_be_empty and length.least == length.step else length.least


def _limits(signature: Signature, axis: FreeAxis, length: Length) -> list[str]:
    limits = {"min": _least(length), "max": length.most, "step": length.step}
    return [f"#define {signature.macro(axis.name, key)} {n}" for key, n in limits.items()]


def _strings(name: str, texts: Sequence[str], count: str | None = None) -> list[str]:
    lines = [f"#define {name} {{", *(f"  {quoted(text)}," for text in texts), "}"]
    return [*([f"#define {count} {len(texts)}"] if count else []), " \\\n".join(lines)]
