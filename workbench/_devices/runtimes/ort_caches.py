"""Gives each model a compile cache of its own.

These providers' own keys ignore a model's outputs or its weights. So a tapped, an untapped and a retrained model
would all get whichever was compiled first.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np


class Cache(NamedTuple):
    """The option and the variable that name a cache's folder, and those that turn it on if a folder alone does not."""

    option: str
    variable: str = ""
    switches: tuple[str, ...] = ()


CACHES = {
    "TensorrtExecutionProvider": Cache(
        "trt_engine_cache_path",
        "ORT_TENSORRT_CACHE_PATH",
        ("trt_engine_cache_enable", "ORT_TENSORRT_ENGINE_CACHE_ENABLE"),
    ),
    "CoreMLExecutionProvider": Cache("ModelCacheDirectory"),
    "MIGraphXExecutionProvider": Cache("migraphx_model_cache_dir", "ORT_MIGRAPHX_MODEL_CACHE_PATH"),
}


def content_key(settings: object, model: bytes, weights: Mapping[str, np.ndarray]) -> str:
    """Return a hash of the settings, the model and its weights."""
    digest = hashlib.sha256(repr(settings).encode())
    digest.update(model)
    for weight in weights.values():
        digest.update(weight.ravel().data)
    return digest.hexdigest()[:32]


def cache_folder(provider: str, options: Mapping[str, str]) -> str | None:
    """Return the folder in which the user has asked the provider to cache, or None."""
    if (cache := CACHES.get(provider)) is None:
        return None
    given = {**os.environ, **options}
    folder = given.get(cache.option) or given.get(cache.variable)
    if cache.switches:
        is_on = any(given.get(switch, "").lower() in ("1", "true") for switch in cache.switches)
        return (folder or ".") if is_on else None
    return folder or None


def use_folder(provider: str, folder: str) -> dict[str, str]:
    """Make the folder, and return the option that names it. A variable that names another is changed too."""
    cache, folder = CACHES[provider], os.path.abspath(os.path.expanduser(folder))
    os.makedirs(folder, exist_ok=True)
    if cache.variable in os.environ:
        os.environ[cache.variable] = folder
    return {cache.option: folder}
