"""AMD's DPUs and Ryzen AI NPUs, through the Vitis AI provider."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .ort_caches import content_key
from .ort_provider import OrtProvider

# Builds before 2025 know only the second spelling, and later ones take either.
SPELLINGS = {"cache_dir": "cacheDir", "cache_key": "cacheKey"}


class VitisAi(OrtProvider):
    """The Vitis AI provider, with a compile cache that is keyed by each model's content.

    The provider's own key holds only tensor names and shapes, so a tapped, an untapped and a retrained model would all
    load whichever came first. `cache_key` is the prefix of our key.
    """

    path_options = ("config_file", "cache_dir")

    def __init__(
        self,
        options: Mapping[str, Any] = {},
        library: str | None = None,
        config_file: str | None = None,
        target: str | None = None,
        cache_dir: str | None = None,
        cache_key: str | None = None,
    ) -> None:
        super().__init__("VitisAIExecutionProvider", options, library)
        named = {"config_file": config_file, "target": target, "cache_dir": cache_dir, "cache_key": cache_key}
        for key in self.path_options:
            if not isinstance(named[key], (str, type(None))):
                raise ValueError(f"{key}= is a path, not {named[key]!r}.")
        usual = {old: new for new, old in SPELLINGS.items()}
        self.options = {usual.get(key, key): value for key, value in self.options.items()}
        self.options.update({key: str(value) for key, value in named.items() if value is not None})
        self.advice = "Install AMD's Ryzen AI Software or Vitis AI runtime, and pass its interpreter as python=."

    def open(self) -> None:
        """Read `config_file` first: the provider aborts its process on one that it cannot read."""
        given = self.options.get("config_file")
        for key in self.options.keys() & self.path_options:
            self.options[key] = os.path.abspath(os.path.expanduser(self.options[key]))
        try:
            self._config = b"" if given is None else Path(self.options["config_file"]).read_bytes()
        except OSError as error:
            raise ValueError(f"Cannot read config_file {given}: {error.strerror}. Check the path") from None
        super().open()

    def session_options(self, model: bytes, weights: Mapping[str, np.ndarray]) -> dict[str, str]:
        key = content_key((self.version, self._config, sorted(self.options.items())), model, weights)
        prefix = re.sub(r"[^\w.-]", "_", self.options.get("cache_key", "workbench"))  # the key names a folder
        options = {**self.options, "cache_key": f"{prefix}-{key}"}
        return {**options, **{old: options[new] for new, old in SPELLINGS.items() if new in options}}

    def script_options(self, simulator: bool) -> dict[str, str]:
        return {key: value for key, value in self.options.items() if key not in SPELLINGS}
