"""The container of models, checkpoints and runs: a safetensors file with a version and a checksum."""

import hashlib
import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from qphn._utils.files import PathLike, write_atomically
from qphn._utils.validation import check_format_version


def write_archive(path: PathLike, kind: str, version: int, content: object) -> None:
    """Atomically store nested dicts, lists and tuples of numbers, strings, bytes, arrays and tensors."""
    tensors: dict[str, Tensor] = {}
    text = json.dumps(_encode_value(content, tensors))
    header = {"kind": kind, "version": version, "content": text, "sha256": _compute_checksum(text, tensors)}
    write_atomically(path, safetensors.torch.save(tensors, {"qphn": json.dumps(header)}))


def read_archive(path: PathLike, kind: str, version: int) -> Any:
    """Return the content that ``write_archive`` stored.

    Raises:
        ValueError: If the file is damaged, or of another ``kind``.
        UnsupportedVersionError: If its format is newer than ``version``.
    """
    Path(path).open("rb").close()  # a missing or unreadable file is an OSError that names it
    damage_error = ValueError(f"{path} is damaged, or is not a qphn {kind} file")
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["qphn"])
            if header["kind"] == kind and header["version"] <= version:
                tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
                if _compute_checksum(header["content"], tensors) != header["sha256"]:
                    raise damage_error
                return _decode_value(json.loads(header["content"]), tensors)
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise damage_error from error
    if header["kind"] == kind:
        check_format_version(path, header["version"], version)
    raise ValueError(f"{path} is a qphn {header['kind']} file, not a {kind} file")


def compute_digest(*tensors: Tensor) -> str:
    """Return the SHA-256 of tensors' types, shapes and values."""
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _compute_checksum(text: str, tensors: dict[str, Tensor]) -> str:
    return hashlib.sha256(
        (text + compute_digest(*(tensors[name] for name in sorted(tensors)))).encode()
    ).hexdigest()


def _encode_value(value: object, tensors: dict[str, Tensor]) -> object:
    """Return JSON, in which each object has one key that names a type. Arrays move to ``tensors``."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        items = [_encode_value(item, tensors) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, dict):
        pairs = [[_encode_value(key, tensors), _encode_value(item, tensors)] for key, item in value.items()]
        return {"counter" if isinstance(value, Counter) else "dict": pairs}
    name = str(len(tensors))
    if isinstance(value, Tensor):
        tensors[name] = value.detach().cpu().clone(memory_format=torch.contiguous_format)
        return {"tensor": name}
    if isinstance(value, bytes | np.ndarray):
        tensors[name] = torch.from_numpy(
            np.array(memoryview(value) if isinstance(value, bytes) else value, order="C")
        )
        return {"bytes" if isinstance(value, bytes) else "array": name}
    raise TypeError(f"a {type(value).__name__} cannot be stored without pickle")


def _decode_value(value: object, tensors: dict[str, Tensor]) -> Any:
    if isinstance(value, list):
        return [_decode_value(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    ((type_name, payload),) = value.items()
    if type_name == "tuple":
        return tuple(_decode_value(payload, tensors))
    if type_name in ("dict", "counter"):
        pairs = dict(_decode_value(payload, tensors))
        return pairs if type_name == "dict" else Counter(pairs)
    tensor = tensors[payload]
    return (
        tensor
        if type_name == "tensor"
        else tensor.numpy()
        if type_name == "array"
        else tensor.numpy().tobytes()
    )
