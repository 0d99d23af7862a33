"""Reads text files: UTF-8 only, and YAML within bounds."""

import codecs
from pathlib import Path
from typing import Any

from .._core import limits
from .._core.errors import WorkbenchError

UTF16 = "UTF-16 text, as PowerShell writes. Save it as UTF-8."


class Utf16Text(WorkbenchError):
    """A text file is in UTF-16."""


def utf8(data: bytes, path: Path) -> bytes:
    """Return a text file's bytes without a byte-order mark. Raise if the mark is that of UTF-16."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise Utf16Text(f"{path} is {UTF16}")
    return data.removeprefix(codecs.BOM_UTF8)


def parse_yaml(text: str, path: Path) -> Any:
    """Return YAML as dicts, lists and strings. No tag is obeyed, and a name such as `12:0` or `no` stays as it is."""
    import yaml

    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    count, opened, sizes = 0, [], dict[str | None, int]()
    for event in yaml.parse(text, loader):  # the loader itself would overflow the stack, or follow every alias
        count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else isinstance(event, yaml.NodeEvent)
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
            limits.require(len(opened), limits.NESTING, path, "levels of nesting")
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = 1 + count - start
        if count > len(text) + 1:
            raise WorkbenchError(f"{path} has aliases for more values than it has bytes. Pass what the tool wrote.")
    return yaml.load(text, loader)
