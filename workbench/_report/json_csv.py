"""Writes the verdict as JSON and CSV, for other programs."""

import csv
import io
import json
import math
from dataclasses import asdict, fields

from .schema import LayerRow, ResultData

FORMULA_STARTS = ("=", "+", "-", "@")


def as_json(verdict: ResultData) -> str:
    """Return the verdict as standard JSON. NaN becomes null, and infinities become "inf" and "-inf"."""
    content = {"ok": verdict.ok, "usable": verdict.usable, **asdict(verdict)}
    content["layers"], content["quantization"] = content.pop("rows"), content.pop("losses")
    del content["edges"], content["actions"], content["facts"], content["pictures"]
    for finding in content["findings"]:
        del finding["pictures"], finding["joined"]
    return json.dumps(_standard(content), indent=1, allow_nan=False) + "\n"


def as_csv(verdict: ResultData) -> str:
    """Return the table of layers as CSV."""
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow(field.name for field in fields(LayerRow))
    writer.writerows(map(_cell, vars(row).values()) for row in verdict.rows)
    return file.getvalue()


def _cell(value: object) -> object:
    """Return the value for a CSV cell. A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    if isinstance(value, str) and (value.lstrip().startswith(FORMULA_STARTS) or value.startswith(("\t", "\r"))):
        return f"'{value}"
    return "" if isinstance(value, float) and math.isnan(value) else value


def _standard(value: object) -> object:
    if isinstance(value, dict):
        return {key: _standard(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return list(map(_standard, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value
