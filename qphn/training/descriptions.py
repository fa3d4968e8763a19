"""Describing a loss, a scheduler, a dataset or a module as JSON values that are equal in every process.

A description holds types, public attributes and, for the user's functions, their code and the values that
they read. It does not enter other objects, and holds long strings as digests, so it cannot store a secret.
"""

import functools
import hashlib
import inspect
import json
import math
import os
import sys
from collections.abc import Iterable, Mapping
from types import FunctionType, MethodType

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import Dataset

from qphn._utils.archive import compute_digest
from qphn._utils.introspection import get_closure_variables, get_referenced_globals, is_user_code, walk_code

type Description = bool | int | float | str | list[Description] | dict[str, Description] | None

_MAX_STRING_LENGTH = 16
_MAX_ITEM_COUNT = 32


class Describer:
    """Describes values. An object that is in ``excluded``, or was already described, is named by its type."""

    def __init__(self, excluded: Iterable[object] = ()) -> None:
        self._visited = {id(value): value for value in excluded}

    def describe_value(self, value: object) -> Description:
        """Describe any value."""
        match value:
            case np.generic():
                return self.describe_value(value.item())
            case float():
                return value if math.isfinite(value) else str(value)
            case None | int():
                return value
            case str() | os.PathLike():
                text = os.fspath(value)
                return text if len(text) <= _MAX_STRING_LENGTH else _hash_text(text)
            case nn.Parameter() | Tensor(requires_grad=True):
                return f"parameter of shape {tuple(value.shape)}"
            case Tensor() if value.layout is torch.strided:
                is_short = value.numel() <= _MAX_ITEM_COUNT and not value.is_complex()
                return self.describe_value(value.tolist()) if is_short else f"#{compute_digest(value)[:16]}"
            case np.ndarray():
                is_plain = value.size > _MAX_ITEM_COUNT and not value.dtype.hasobject
                return _hash_bytes(value.tobytes()) if is_plain else self.describe_value(value.tolist())
            case type() | torch.dtype():
                return getattr(value, "__name__", str(value))
            case tuple() | range():
                return self._describe_items(value)
        if id(value) in self._visited:
            return type(value).__name__
        self._visited[id(value)] = value
        match value:
            case list():
                return self._describe_items(value)
            case dict():
                return self._describe_items(value.items())
            case functools.partial():
                arguments = [*value.args, *sorted(value.keywords.items())]
                return {
                    "function": self.describe_value(value.func),
                    "arguments": self._describe_items(arguments),
                }
            case MethodType():
                return {
                    "method": self.describe_value(value.__func__),
                    "self": self.describe_value(value.__self__),
                }
            case FunctionType():
                return self._describe_function(value)
            case nn.Module():
                members = (*value.named_buffers(recurse=False), *value.named_children())
                return self.describe_object(value) | self.describe_mapping(dict(members))
            case LRScheduler() | Dataset():
                return self.describe_object(value)
        if inspect.isroutine(value) or isinstance(value, np.ufunc):
            return value.__name__
        return (
            self.describe_object(value)
            if callable(value) and is_user_code(type(value))
            else type(value).__name__
        )

    def describe_object(self, value: object) -> dict[str, Description]:
        """Describe an object's type, its public attributes, and the user's code that a call to it runs."""
        attributes = {
            name: item
            for name, item in getattr(value, "__dict__", {}).items()
            if name != "training" and (name == "_schedulers" or not name.startswith("_"))
        }
        method = getattr(type(value), "forward" if isinstance(value, nn.Module) else "__call__", None)
        if isinstance(method, FunctionType) and is_user_code(method):
            attributes[method.__name__] = method
        return self.describe_mapping(attributes) | {"type": type(value).__name__}

    def describe_mapping(self, values: Mapping[str, object]) -> dict[str, Description]:
        """Describe each value under its name."""
        return {name: self.describe_value(value) for name, value in values.items()}

    def _describe_items(self, items: Iterable[object]) -> Description:
        descriptions = [self.describe_value(item) for item in items]
        return descriptions if len(descriptions) <= _MAX_ITEM_COUNT else _hash_text(json.dumps(descriptions))

    def _describe_function(self, function: FunctionType) -> Description:
        if not is_user_code(function):
            return function.__name__
        codes = list(walk_code(function.__code__))
        constants = [item for code in codes for item in code.co_consts if item != function.__doc__]
        variables = get_referenced_globals(function) | get_closure_variables(function)
        return {
            "name": function.__name__,
            "defaults": self.describe_value((function.__defaults__, function.__kwdefaults__)),
            "variables": self.describe_mapping(variables),
            # Bytecode differs between Python versions, so only the same version compares it.
            f"code ({sys.implementation.cache_tag})": {
                "names": self._describe_items(name for code in codes for name in code.co_names),
                "constants": self._describe_items(constants),
                "bytecode": _hash_bytes(b"".join(code.co_code for code in codes)),
            },
        }


def _hash_text(text: str) -> str:
    return _hash_bytes(text.encode(errors="surrogatepass"))


def _hash_bytes(data: bytes) -> str:
    return f"#{hashlib.sha256(data).hexdigest()[:16]}"
