"""The names, signatures and command-line flags that the manual shows, and so programs depend on.

After a change that is meant, rewrite the list with `python tests/test_public_surface.py`. That adds
what a package exports by itself. A class's member is public only once you have listed its name.
"""

import importlib
import inspect
import re
from pathlib import Path

import typer
from manual import PAGES, ROOT

from lamella.cli import app

LISTED = Path(__file__).with_name("public_surface.txt")
NAMES = set(re.findall(r"^(?:class | *)(lamella\.[\w.]+)", LISTED.read_text("utf-8"), re.M))
NO_GUIDES = ("CONTRIBUTING", "CHANGELOG", "docs/api/", "docs/arch", "docs/kernels", "docs/adding")
MODULES = [
    "lamella",
    "lamella.data",
    "lamella.formats",
    "lamella.formats.lbann",
    "lamella.formats.tmva.options",
    "lamella.models",
    "lamella.nn",
    "lamella.ops",
    "lamella.optim",
    "lamella.optim.schedules",
    "lamella.segmentation",
    "lamella.sklearn",
    "lamella.train.callbacks",
    "lamella.train.metrics",
]


def signature(function):
    """Without annotations, whose text depends on the versions of Python and NumPy."""
    given = inspect.signature(function)
    parameters = [each.replace(annotation=each.empty) for each in given.parameters.values()]
    return str(inspect.Signature(parameters))


def is_ours(kind):
    return kind.__module__.startswith("lamella.")


def members(path, kind, public):
    bases = [base for base in kind.__mro__[1:] if base in public]
    ours = [each for each in kind.__mro__ if is_ours(each)]
    constructors = [vars(each)["__init__"] for each in ours if "__init__" in vars(each)]
    line = f"class {path}{signature(constructors[0]) if constructors else ''}"
    yield line + (f" is a {bases[0].__name__}" if bases else "")
    for name in sorted({name for each in ours for name in vars(each)}):
        if f"{path}.{name}" not in NAMES:
            continue
        member = inspect.getattr_static(kind, name)
        function = getattr(member, "__func__", member)
        yield f"  {path}.{name}{signature(function) if inspect.isfunction(function) else ''}"


def names():
    modules = map(importlib.import_module, MODULES)
    found = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in modules
        for name in sorted(module.__all__)
    }
    classes = [value for value in found.values() if inspect.isclass(value)]
    for path, value in found.items():
        if inspect.isclass(value):
            yield from members(path, value, classes)
        else:
            yield path + (signature(value) if callable(value) else "")


def file_options():
    """Those that `load` and `save` hand on to a format."""
    for name in ("cpp", "dl4j", "lbann", "nnabla", "onnx", "tmva"):
        package = importlib.import_module(f"lamella.formats.{name}")
        for title, function in (("load", "read"), ("save", "files")):
            if hasattr(package, function):
                yield f"lamella.{title}, for {name}: {signature(getattr(package, function))}"


def flags():
    group = typer.main.get_command(app)
    commands = {f"lamella {name}": command for name, command in group.commands.items()}
    for title, command in {"lamella": group, **commands}.items():
        for each in command.params:
            words = each.opts if each.param_type_name == "option" else []
            value = [each.metavar] if each.metavar else []
            marks = ["(required)"] * each.required + ["(repeats)"] * each.multiple
            yield " ".join([title, *words, *value, *marks])


def surface():
    return [*names(), *file_options(), *flags()]


def test_the_surface_is_the_listed_one():
    found, listed = surface(), LISTED.read_text("utf-8").splitlines()
    changes = [f"- {line}" for line in listed if line not in found]
    changes += [f"+ {line}" for line in found if line not in listed]
    assert not changes, "\n".join([__doc__, *changes])


def test_the_manual_shows_each_listed_name():
    """The API reference is made from the list, and so has no say."""
    pages = [page for page in PAGES if not page.startswith(NO_GUIDES)]
    texts = ((ROOT / page).read_text("utf-8") for page in pages)
    code = " ".join(found[1] for text in texts for found in re.findall(r"(?s)(`+)(.+?)\1", text))
    shown = set(re.findall(r"\w+", code))
    named = {name for name in NAMES if not name.endswith("__")}
    assert not sorted(name for name in named if name.rpartition(".")[2] not in shown)


if __name__ == "__main__":
    LISTED.write_text("\n".join(surface()) + "\n", "utf-8")
