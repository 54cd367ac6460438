"""The model file: one safetensors file with a JSON description. See docs/model-file.md."""

import hashlib
import json
import os
import shutil
import uuid
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from jaxml._format import VERSION
from jaxml._public import publish
from jaxml._storage.models import from_description, to_description


def _digest(text: str, tensors: dict[str, NDArray]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(tensors.items()):
        digest.update(f"{name}:{array.dtype.name}:{','.join(map(str, array.shape))};".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator, `Tree`, `Forest` or `Softmax`. A failure leaves `path` as it was.

    A custom criterion, optimiser or metric is not saved; the model predicts without it.
    """
    description, tensors = to_description(model)
    text = json.dumps(description, separators=(",", ":"), allow_nan=False)
    metadata = {
        "format": "jaxml",
        "version": str(VERSION),
        "model": text,
        "sha256": _digest(text, tensors),
    }
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise IsADirectoryError(f"Cannot save to {path}: it is not a regular file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot save to {path}: the folder {target.parent} does not exist."
        )
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            file.write(safetensors.numpy.save(tensors, metadata))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. No code in the file is run, and a damaged file raises ValueError."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no model file at {path}.")
    damaged = (
        f"{path} is truncated, altered or not a jaxml model. Copy it again, or save the model anew."
    )
    try:
        with safetensors.safe_open(os.fspath(path), "numpy") as file:
            metadata, names = file.metadata() or {}, file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
        version = int(metadata["version"]) if metadata["format"] == "jaxml" else 0
    except (safetensors.SafetensorError, KeyError, ValueError, TypeError, AttributeError):
        raise ValueError(damaged) from None
    if version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, newer than this jaxml's {VERSION}. Upgrade "
            "jaxml."
        )
    if version < 1 or metadata.get("sha256") != _digest(metadata.get("model", ""), tensors):
        raise ValueError(damaged)
    try:
        return from_description(json.loads(metadata["model"]), tensors)
    except (
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
        ArithmeticError,
        RecursionError,
        MemoryError,
    ) as error:
        raise ValueError(f"{damaged} ({error})") from None


publish("jaxml", save, load)
