"""AMD's DPUs and Ryzen AI NPUs, through the Vitis AI provider."""

import hashlib
import os
import re
from dataclasses import dataclass
from typing import Any

from ..._core.errors import WorkbenchError
from ..._logs.log import DeviceInfo
from ..._model.program import Program
from .ort_provider import ProviderDevice

# Builds before 2025 know only the second spelling, and later ones take either.
SPELLINGS = {"cache_dir": "cacheDir", "cache_key": "cacheKey"}
PATHS = ("config_file", "cache_dir")


@dataclass(frozen=True, kw_only=True)
class VitisAiDevice(ProviderDevice):
    """The provider keys its compile cache by tensor names and shapes alone, so a tapped, an untapped and a retrained
    model would all load whichever came first. Each program gets a key from its content; `cache_key` is its prefix."""

    provider: str = "VitisAIExecutionProvider"
    config_file: str | os.PathLike[str] | None = None
    target: str | None = None
    cache_dir: str | os.PathLike[str] | None = None
    cache_key: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in PATHS:
            if not isinstance(path := getattr(self, key), str | os.PathLike | None):
                raise WorkbenchError(f"{key}= is a path, not {path!r}.")

    @property
    def advice(self) -> str:
        return "Install AMD's Ryzen AI Software or Vitis AI runtime, and pass its interpreter as python=."

    def files(self) -> dict[str, str]:
        """The provider aborts its process on a config_file that it cannot read, so the agent tries it first."""
        return {key: value for key, value in self._options().items() if key in PATHS}

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"options": {}}

    def program_options(self, program: Program, facts: dict[str, Any]) -> dict[str, str]:
        options = self._options() | facts["paths"]
        digest = hashlib.sha256(repr((facts["runtime"], facts["digest"], sorted(options.items()))).encode())
        digest.update(program.skeleton.SerializeToString(deterministic=True))
        for name, weight in program.weights.items():
            digest.update(repr((name, weight.dtype.str, weight.shape)).encode())
            digest.update(weight.ravel().data)
        prefix = re.sub(r"[^\w.-]", "_", options.get("cache_key", "workbench"))  # the key names a folder
        options["cache_key"] = f"{prefix}-{digest.hexdigest()[:32]}"
        return options | {old: options[new] for new, old in SPELLINGS.items() if new in options}

    def portable_options(self, origin: DeviceInfo) -> dict[str, str]:
        return {key: value for key, value in self._options().items() if key not in SPELLINGS}

    def _options(self) -> dict[str, str]:
        usual = {old: new for new, old in SPELLINGS.items()}
        options = {usual.get(key, key): str(value) for key, value in self.options.items()}
        named = {key: getattr(self, key) for key in ("config_file", "target", "cache_dir", "cache_key")}
        return options | {key: str(value) for key, value in named.items() if value is not None}
