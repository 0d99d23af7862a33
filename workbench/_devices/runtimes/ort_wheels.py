"""Finds out whether two wheels of ONNX Runtime are installed over each other.

onnxruntime, onnxruntime-gpu and their like all own the folder `onnxruntime`. pip does not know that, so the one that is
installed last takes the other's providers away.
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

PLAIN = "onnxruntime"


def owners(ort: Any) -> dict[str, str]:
    """Return the version of each installed wheel that has the module's files."""
    records = Path(ort.__file__).parents[1].glob("onnxruntime*.dist-info/RECORD")
    names = (record.parent.stem for record in records if "onnxruntime/__init__.py," in record.read_text("utf-8"))
    return dict(name.replace("_", "-").rsplit("-", 1) for name in sorted(names))


def clash(ort: Any) -> str:
    """Return what is wrong and the commands that mend it, or "" if only one wheel is installed."""
    found = owners(ort)
    if len(found) < 2:
        return ""
    wanted = next(name for name in found if name != PLAIN)
    pip = f'"{sys.executable}" -m pip'
    return (
        f"{' and '.join(found)} are installed over each other, and only the providers of one can work. To keep "
        f"{wanted}, run these. If it came from a vendor's file, give the second that file.\n"
        f"    {pip} uninstall -y {' '.join(found)}\n"
        f"    {pip} install {wanted}=={found[wanted]}"
    )


def was_replaced(ort: Any) -> bool:
    """Tell whether the plain wheel, which Workbench needs if there is no other, has taken another's place."""
    return getattr(ort, "package_name", None) == PLAIN and len(owners(ort)) > 1
