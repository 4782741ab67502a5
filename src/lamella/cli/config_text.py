"""A config as text to edit. Libraries that write TOML would not keep a layer to one line."""

import json
import re
import textwrap
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from lamella.cli.config import Config, read_config
from lamella.core.atomic import write_atomically
from lamella.core.errors import FormatError
from lamella.core.paths import file_errors, numbered_anew

CONFIG_FILE = "config.toml"

_HEADING = "# The settings of this run. To train with others, edit this file and give it to\n"
_HEADING += "# `lamella train`, with another --out.\n"
_WIDTH = 100


def write_config(config: Config, folder: Path) -> None:
    """A file with the same settings is left alone, and one with others is renamed."""
    path = folder / CONFIG_FILE
    if path.exists():
        with suppress(FormatError):
            if as_text(read_config(path)) == as_text(config):
                return
        with file_errors("rename", path):
            path.rename(numbered_anew(folder, "earlier-config-", ".toml"))
    write_atomically(path, as_text(config).encode(errors="replace"))


def as_text(config: Config) -> str:
    parts = [_HEADING]
    for name, section in msgspec.to_builtins(config).items():
        if section or name == "tmva":
            lines = [_setting(key, value) for key, value in section.items()]
            parts.append("\n".join([f"[{name}]", *lines, ""]))
    return "\n".join(parts)


def _setting(key: str, value: Any) -> str:
    line = f"{_key(key)} = {_value(value)}"
    tables = isinstance(value, list) and any(isinstance(item, dict) for item in value)
    if isinstance(value, dict) and len(line) > _WIDTH:
        return "\n".join(f"{_key(key)}.{_setting(*item)}" for item in value.items())
    if isinstance(value, list) and (tables or len(line) > _WIDTH):
        items = textwrap.indent("".join(f"{_value(item)},\n" for item in value), "    ")
        return f"{_key(key)} = [\n{items}]"
    return line


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _value(key)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{_key(key)} = {_value(item)}" for key, item in value.items())
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    # JSON's strings, integers and booleans are TOML's too.
    return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)
