"""Holds the API reference to tests/public_surface.txt: a griffe extension, and a hook of mkdocs."""

import re
from pathlib import Path

import griffe
from mkdocs.exceptions import PluginError

SURFACE = (Path(__file__).resolve().parents[1] / "tests/public_surface.txt").read_text("utf-8")
NAMES = set(re.findall(r"^(?:class | *)(lamella(?:\.[a-zA-Z]\w*)+)(?![\w.])", SURFACE, re.M))
MEMBERS = {name.rpartition(".")[2] for name in NAMES}
CLASSES = re.findall(r"^class lamella\.([\w.]+)", SURFACE, re.M)


class PublicMembers(griffe.Extension):
    """A class shows what it has from a private base, and nothing that is not in the list."""

    def on_package(self, *, pkg, **_):
        # All are planned first, since a change to one class alters what others inherit.
        plans = [_plan(f"lamella.{path}", pkg[path]) for path in CLASSES]
        for kind, shown, hidden in plans:
            for name, member in shown.items():
                kind.set_member(name, griffe.Alias(name, member))
            for name in hidden:
                kind.del_member(name)
        for module in {name.rpartition(".")[0] for name in NAMES}:
            _hide_helpers(pkg.modules_collection[module])


def _hide_helpers(module):
    """What a public module defines for the library's own use."""
    if not module.is_alias and module.is_module:
        for name, member in list(module.members.items()):
            if not (member.is_alias or member.is_module or member.path in NAMES):
                module.del_member(name)


def _plan(path, kind):
    kind = kind.final_target if kind.is_alias else kind
    inherited = {name: each for base in kind.mro()[::-1] for name, each in base.members.items()}
    shown = {
        name: member
        for name, member in inherited.items()
        if f"{path}.{name}" in NAMES and name not in kind.members
    }
    # An override stays if it has something of its own to say.
    hidden = [
        name
        for name, member in kind.members.items()
        if not (f"{path}.{name}" in NAMES or name == "__init__")
        and not (member.docstring and name in inherited and name in MEMBERS)
    ]
    return kind, shown, hidden


def on_post_build(config):
    pages = Path(config.site_dir, "api").glob("*.html")
    text = "".join(page.read_text("utf-8") for page in pages)
    missing = NAMES - set(re.findall(r'id="([\w.]+)"', text))
    # A module has a page of its own.
    missing -= set(re.findall(r"<h1 [^>]*>([\w.]+)", text))
    if missing := sorted(missing):
        raise PluginError(f"the API reference lacks {', '.join(missing)}")
