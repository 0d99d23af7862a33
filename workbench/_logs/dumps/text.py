"""Reads text dumps: numbers between white space, or VSINPU's bytes between newlines."""

import io
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..._core.errors import WorkbenchError
from ..._io.array_files import read_bytes
from ..._io.text_files import utf8
from .entry import DumpArray

# The number of printed digits is told from this many characters at the start of a file.
DIGIT_SAMPLE_CHARACTERS = 1 << 14

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf|infinity)", re.IGNORECASE)
ONE_A_LINE = bytes.maketrans(b" \t\r", b"\n\n\n")
IN_NUMBERS = b"0123456789+-.\neEnNaAiIfFtTyY"
NANS = [sign + word for sign in ("", "-", "+") for word in ("nan", "NaN", "NAN")]
SEPARATORS = b"\n "


def numbers(path: Path, entry: DumpArray) -> DumpArray:
    """Return the entry with the file's numbers as its values."""
    return _of_file(entry, utf8(read_bytes(path), path), path)


def numbers_or_bytes(path: Path, entry: DumpArray) -> DumpArray:
    """Return the entry with the file's numbers, its bytes, or both.

    C++ streams print an 8-bit value as a character, so a file of single digits may be either.
    """
    body = utf8(read_bytes(path), path)
    for lines in (body, body.replace(b"\r\n", b"\n")) if body[1:2] in b"\r" + SEPARATORS else ():
        if lines and not lines[1::2].strip(SEPARATORS):
            codes = lines[::2]
            entry = replace(entry, raw=np.frombuffer(codes, np.uint8), slack=len(codes) - len(codes.rstrip(SEPARATORS)))
            if not codes.rstrip(SEPARATORS).isdigit():
                return entry
            break
    return _of_file(entry, body, path)


def _of_file(entry: DumpArray, body: bytes, path: Path) -> DumpArray:
    return replace(with_numbers(entry, body, path), is_unended=bool(body[-1:].strip()))


def with_numbers(entry: DumpArray, data: bytes, source: Path | str) -> DumpArray:
    """Return the entry with the text's numbers as its values. `source` is what an error calls the text."""
    import pandas as pd  # its parser is three times as fast as NumPy's

    words = data.translate(ONE_A_LINE)
    try:
        if words.translate(None, IN_NUMBERS):
            raise ValueError("other characters")
        table = pd.read_csv(io.BytesIO(words), names=[0], dtype=np.float64, keep_default_na=False, na_values=NANS)
    except (ValueError, MemoryError) as error:
        raise WorkbenchError(f"{source} is {_complaint(data)}.") from error
    head = words if len(words) < DIGIT_SAMPLE_CHARACTERS else words[:DIGIT_SAMPLE_CHARACTERS].rpartition(b"\n")[0]
    parts = re.findall(rb"(?<![\d.])(\d+)\.(\d+)([eE]?)", head)
    digits = max((len((whole + fraction).lstrip(b"0")) for whole, fraction, _ in parts), default=0)
    places = {0 if exponent else len(fraction) for _, fraction, exponent in parts}
    return replace(entry, values=table[0].to_numpy(), digits=digits, decimals=places.pop() if len(places) == 1 else 0)


def _complaint(data: bytes) -> str:
    """Say why the text cannot be read as numbers, and what to do.

    A truncated file ends in half a number or half a line ending. A failed copy leaves bytes that are not text.
    """
    damaged = "truncated, damaged or not a list of numbers: {}. Copy it again"
    other = "not a plain list of numbers: {}. Write only numbers between white space, with no header and no commas"
    text = data.decode("utf-8", "replace")
    for word in re.finditer(r"[^ \t\r\n]+", text):
        if len(word[0]) > 400 or not NUMBER.fullmatch(word[0]):
            line = text.count("\n", 0, word.start()) + 1
            cut = (word.end() == len(text) and not word[0].encode().strip(IN_NUMBERS)) or text.endswith("\r")
            legible = word[0].isprintable() and "\ufffd" not in word[0]
            return (other if legible and not cut else damaged).format(f"line {line} has {word[0][:20]!r}")
    return damaged.format("they cannot be parsed")
