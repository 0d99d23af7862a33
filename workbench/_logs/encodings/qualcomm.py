"""Reads the files of scales of AIMET and of QNN's converter."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._core.errors import WorkbenchError
from .encoding import OTHER_TYPE, Entry, entry, flat, integer_type

AIMET_SECTIONS = ("activation_encodings", "param_encodings", "encodings")
QNN_SIGNED, QNN_UNSIGNED, QNN_STATIC = 3, 4, 4  # the high byte of a fixed-point `data_type`, and a weight's `type`


def read_aimet(content: dict[str, Any], path: Path) -> Iterator[Entry]:
    """Read any version. Before 2.0.0 the integers are unsigned, and real = (q + offset) * scale."""
    for section in (content.get(key, ()) for key in AIMET_SECTIONS):
        items = (_joined_channels(*pair, path) for pair in section.items()) if isinstance(section, dict) else section
        for item in items:
            name = item["name"]
            if OTHER_TYPE.fullmatch(item.get("output_dtype", item.get("dtype", "int")).lower()):
                continue
            block = item.get("block_size") or 0
            if (block and "y_scale" not in item) or any(flat(item.get("zero_point_shift", 0))):
                raise WorkbenchError(
                    f"{path} quantizes {name!r} off zero, or in blocks that have no y_scale, which is not read. "
                    "Export version 2.0.0 with plain blocks, or leave it out."
                )
            if "output_dtype" in item:
                (bits, signed), axis = integer_type(item["output_dtype"]), item.get("axis", 1) if block else 0
                yield entry(name, item["y_scale"], item.get("y_zero_point", 0), bits, signed, block, axis)
            elif "scale" in item:
                zero = [-float(offset) for offset in flat(item["offset"])]
                signed = not any(zero) and min(map(float, flat(item.get("min", 0)))) < 0
                yield entry(name, item["scale"], zero, item["bw"], signed)
            else:  # an override may give only the bits
                yield name, None


def _joined_channels(name: str, channels: Any, path: Path) -> dict[str, Any]:
    """Return an entry of version 0.6.1, which has a dict for each channel, in the form of version 1.0.0."""
    if isinstance(channels, dict):
        raise WorkbenchError(
            f"{path} goes by PyTorch's modules, and not by the tensors of the ONNX model. Pass the file that AIMET "
            "wrote beside it, which has no _torch in its name."
        )
    if not isinstance(channels, list) or not channels:
        raise ValueError(f"{name!r} has no list of encodings")
    lists = {key: [channel[key] for channel in channels] for key in ("scale", "offset", "min") if key in channels[0]}
    return {**channels[0], **lists, "name": name, "bw": channels[0]["bitwidth"]}


def read_qnn(tensors: dict[str, Any]) -> Iterator[Entry]:
    """Read the converter's tensors. A signed symmetric one has a zero point of 0, whatever offset is listed."""
    for name, tensor in tensors.items():
        kind, width = divmod(tensor["data_type"], 256)
        if kind not in (QNN_SIGNED, QNN_UNSIGNED):
            continue
        params = tensor["quant_params"]
        axis = params.get("axis_scale_offset") or params.get("bw_axis_scale_offset")
        channels = axis["scale_offsets"] if axis else [params.get("bw_scale_offset") or params["scale_offset"]]
        bits = channels[0].get("bitwidth") or (axis or {}).get("bitwidth") or f"{width:x}"  # 0x16 stands for 16
        centred = kind == QNN_SIGNED and (tensor.get("type") == QNN_STATIC or channels[0].get("is_symmetric"))
        zero = 0 if centred else [-channel["offset"] for channel in channels]
        yield entry(name, [channel["scale"] for channel in channels], zero, bits, kind == QNN_SIGNED)
