"""Reads the files of scales of Acuity and of Rockchip's toolkit, which have the same form."""

import re
from collections.abc import Iterator
from typing import Any

from .encoding import OTHER_TYPE, Entry, entry, flat, integer_type


def read_acuity_or_rknn(content: dict[str, Any]) -> Iterator[Entry]:
    """Read either tool's YAML. Acuity's type is the `qtype`, and RKNN's the `dtype`, unless the user changed it."""
    changed = content.get("custom_quantize_layers") or {}
    for name, item in content["quantize_parameters"].items():
        kind = item["qtype"] if name.startswith("@") else item["dtype"]
        if OTHER_TYPE.fullmatch(kind) or changed.get(name, kind) != kind:
            continue
        if item.get("scale") in ("", []):
            yield name, None
        elif "fl" in item:
            yield entry(name, [2.0 ** -int(places) for places in flat(item["fl"])], 0, *integer_type(kind))
        else:
            symmetric = re.search("(?<!a)symmetric", item.get("quantizer", item.get("dtype", "")))
            zero = item.get("zero_point", 0) if symmetric else item["zero_point"]
            yield entry(name, item["scale"], zero, *integer_type(kind))
