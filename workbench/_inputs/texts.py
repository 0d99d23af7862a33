"""Turns texts into samples, with the tokenizer beside the model."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from .._core.errors import WorkbenchError, pip_install
from .._io.array_files import read_bytes
from .._io.paths import as_path
from .._io.text_files import utf8
from .._model.genai_folder import CONFIG, setting
from .._model.graph import Graph
from .._model.types import dimensions

TOKENIZER, TEXT_BYTES = "tokenizer.json", 1 << 24
END_TOKEN_KEYS = {
    CONFIG: ("model", "eos_token_id"),
    "generation_config.json": ("eos_token_id",),
    "config.json": ("eos_token_id",),
}
# A string that is no file is still taken for a path if it looks like one. A misspelt name must not pass as a text.
LIKE_A_PATH = re.compile(r"\S*[/\\]\S*|.*\.(np[yz]|pb|json|txt|raw|bin|safetensors)", re.IGNORECASE)
NO_TOKENIZER = (
    f"Texts need a {TOKENIZER} in the model's folder, or in the one above it. Put it there and pass the model's path, "
    "or pass preprocess=, which gets each text."
)


def is_text(graph: Graph, item: Any) -> bool:
    """Tell whether the item is a text for a model that takes tokens, and not the name of a file."""
    return (
        isinstance(item, str)
        and "input_ids" in graph.inputs
        and not (os.path.exists(item) or LIKE_A_PATH.fullmatch(item))
    )


def is_text_file(graph: Graph, item: Any) -> bool:
    return "input_ids" in graph.inputs and isinstance(item, str | os.PathLike) and Path(item).suffix.lower() == ".txt"


def read_text(item: Any) -> str:
    """Return a file's text, with plain line ends."""
    path = as_path(item)
    try:
        return utf8(read_bytes(path, TEXT_BYTES), path).decode().replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise WorkbenchError(f"{path} is not UTF-8 text. Save it as that.") from error


@dataclass(frozen=True)
class Vocabulary:
    """The tokenizer and the end-of-text tokens of the model at `model`, which is None for one in memory."""

    model: Path | None = None

    @property
    def end_tokens(self) -> list[int]:
        found = (setting(path, *keys) for name, keys in END_TOKEN_KEYS.items() if (path := self._file(name)))
        tokens: Any = next((value for value in found if value is not None), [])
        return [token for token in (tokens if isinstance(tokens, list) else [tokens]) if isinstance(token, int)]

    def sample(self, graph: Graph, text: str) -> dict[str, list[list[int]]]:
        """Return the text's tokens under the usual names. For a model of a fixed length, they are padded to it."""
        try:
            encoded = self._tokenizer.encode(text)
        except TypeError as error:
            raise WorkbenchError("The text is not valid Unicode.") from error
        if not encoded.ids:
            raise WorkbenchError("The text has no token.")
        count, length = len(encoded.ids), (dimensions(graph.inputs["input_ids"].type) or ["?"])[-1]
        missing = length - count if isinstance(length, int) else 0
        if missing < 0 or (missing and "attention_mask" not in graph.inputs):
            raise WorkbenchError(f"The text has {count} tokens, and the model takes {length}.")
        given = {"input_ids": encoded.ids, "attention_mask": encoded.attention_mask, "token_type_ids": encoded.type_ids}
        return {name: [values + [0] * missing] for name, values in given.items() if name in graph.inputs}

    def word(self, token: int) -> str:
        """Return the text of a token."""
        return self._tokenizer.decode([token], skip_special_tokens=False)

    @cached_property
    def _tokenizer(self) -> Any:
        if not (path := self._file(TOKENIZER)):
            raise WorkbenchError(NO_TOKENIZER)
        try:
            from tokenizers import Tokenizer
        except ImportError as error:
            raise WorkbenchError(f"Texts need the package tokenizers: {pip_install('tokenizers')}") from error
        try:
            tokenizer: Any = Tokenizer.from_file(str(path))
        except Exception as error:  # the library has no narrower class
            raise WorkbenchError(f"Cannot read the tokenizer {path}: {error}. Copy it again.") from error
        if hasattr(tokenizer, "compile"):  # tokenizers 1.0 and later; transformers still installs the older ones
            tokenizer.padding = None
            return tokenizer.compile()
        tokenizer.no_padding()
        return tokenizer

    def _file(self, name: str) -> Path | None:
        folders = self.model.absolute().parents[:2] if self.model else ()
        return next((folder / name for folder in folders if (folder / name).is_file()), None)
