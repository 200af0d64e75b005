"""Quantized tensors in safetensors files. docs/formats.md describes them; every later release must open version 1."""

import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from preamp._arrays import Array
from preamp._checks import require_type
from preamp._frameworks import framework_named, framework_of
from preamp._options import Format, Hadamard
from preamp._quantized import Quantized

FORMAT_VERSION = 1
_METADATA_KEY = "preamp"


def save(tensors: Mapping[str, Quantized], path: str | os.PathLike[str]) -> None:
    """Writes each one's data, scales, format, rotation and column-wise copy. A file is replaced whole or not at all."""
    require_type("tensors", tensors, Mapping, "a mapping from names to preamp.Quantized")
    stored: dict[str, Array] = {}
    entries = {}
    for name, quantized in tensors.items():
        require_type("each name", name, str, "a string")
        require_type(f"tensor {name!r}", quantized, Quantized, "a preamp.Quantized")
        entries[name] = _describe(quantized, name, stored)
    target = Path(path).resolve()
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        draft = Path(folder, "draft")
        save_file(stored, draft, {_METADATA_KEY: json.dumps({"version": FORMAT_VERSION, "tensors": entries})})
        draft.replace(target)


def load(path: str | os.PathLike[str], *, device: Any = None, framework: str = "torch") -> dict[str, Quantized]:
    """The tensors that `save` wrote, as those of "torch", "numpy", "cupy" or "jax"."""
    arrays = framework_named(framework)
    try:
        with safe_open(path, "np") as file:
            contents = json.loads((file.metadata() or {})[_METADATA_KEY])
            if contents["version"] != FORMAT_VERSION:
                raise ValueError(
                    f"it has format version {contents['version']}, and this release reads {FORMAT_VERSION}"
                )
            # A copy, since the file's own memory would change with the file.
            stored = {key: arrays.from_numpy(file.get_tensor(key).copy(), device) for key in file.keys()}  # noqa: SIM118
        return {name: _rebuild(entry, name, stored) for name, entry in contents["tensors"].items()}
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{os.fspath(path)} must be a file that preamp.save wrote, but {cause}") from error


def _describe(quantized: Quantized, name: str, stored: dict[str, Array]) -> dict[str, Any]:
    rotation = quantized.rotation
    entry: dict[str, Any] = {"format": quantized.format._fields(), "inverse": quantized.inverse_rotation}
    parts = quantized._arguments()
    if isinstance(rotation, Hadamard):
        entry["hadamard"] = {key: value for key, value in rotation._fields().items() if key != "signs"}
        parts["signs"] = rotation.signs and np.array(rotation.signs, np.int8)
    else:
        parts["matrix"] = rotation
    entry["parts"] = [part for part, tensor in parts.items() if tensor is not None]
    for part in entry["parts"]:
        if (key := f"{name}.{part}") in stored:
            raise ValueError(f"names must differ from those of column-wise copies, got {name!r}")
        array = framework_of(key, parts[part]).to_numpy(parts[part])
        stored[key] = np.asarray(array.view(np.uint8) if array.itemsize == 1 and part != "signs" else array, order="C")
    if quantized.columnwise is not None:
        entry["columnwise"] = _describe(quantized.columnwise, f"{name}.columnwise", stored)
    return entry


def _rebuild(entry: dict[str, Any], name: str, stored: dict[str, Array]) -> Quantized:
    parts = {part: stored[f"{name}.{part}"] for part in entry["parts"]}
    quantized = Quantized.__new__(Quantized)._wrap(
        parts["data"],
        parts["scales"],
        Format(**entry["format"]),
        parts.get("global_scale"),
        parts.get("group_offsets"),
        padded=True,
    )
    hadamard = entry.get("hadamard")
    quantized.rotation = Hadamard(**hadamard, signs=parts.get("signs")) if hadamard else parts.get("matrix")
    quantized.inverse_rotation = bool(entry["inverse"])
    if "columnwise" in entry:
        quantized.columnwise = _rebuild(entry["columnwise"], f"{name}.columnwise", stored)
    return quantized
