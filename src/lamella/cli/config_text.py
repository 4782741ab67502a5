"""A config as text to edit."""

from typing import Any

import msgspec

from lamella.cli.config import Config

CONFIG_FILE = "config.toml"

_HEADING = "# The settings of this run. To train with others, edit this file and give it to\n"
_HEADING += "# `lamella train`, with another --out.\n"
_WIDTH = 100


def as_text(config: Config) -> str:
    import tomlkit

    document = tomlkit.document()
    for name, section in msgspec.to_builtins(config).items():
        if section or name == "tmva":
            document[name] = table = tomlkit.table()
            for key, value in section.items():
                _add(table, [key], value)
    # What is invisible can only be within a string. A file's name need not be valid Unicode.
    text = tomlkit.dumps(document).encode(errors="replace").decode()
    escaped = (c if c.isprintable() or c == "\n" else f"\\U{ord(c):08x}" for c in text)
    return f"{_HEADING}\n{''.join(escaped)}"


def _add(table: Any, keys: list[str], value: Any) -> None:
    """A layer has a line to itself, as does each item of what is too long for one."""
    import tomlkit

    item = _inline(value)
    long = len(f"{'.'.join(keys)} = {item.as_string()}") > _WIDTH
    if isinstance(value, dict) and value and long:
        for key, inner in value.items():
            _add(table, [*keys, key], inner)
        return
    if isinstance(value, list):
        item.multiline(long or any(isinstance(each, dict) for each in value))
    table.append(tomlkit.key(keys), item)


def _inline(value: Any) -> Any:
    import tomlkit

    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({key: _inline(item) for key, item in value.items()})
        return table
    if isinstance(value, list | tuple):
        array = tomlkit.array()
        array.extend(map(_inline, value))
        return array
    return tomlkit.item(value)
