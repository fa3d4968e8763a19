"""The cache key of a run: a digest of everything that determines its result, equal in every process.

A pickle is no such digest: it names a function without its code, and holds addresses and random ids.
"""

import copyreg
import dis
import functools
import hashlib
import importlib
import pickle
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import numpy as np
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterExpression
from qiskit.transpiler import Target

from qphn._utils.archive import compute_digest
from qphn._utils.introspection import (
    get_closure_variables,
    get_referenced_globals,
    is_user_module,
    resolve_lazy_import,
    walk_code,
)
from qphn._utils.random_state import get_generator_seed
from qphn.backends.local import LocalBackend
from qphn.execution.interface import Backend
from qphn.nn.qnn import QNN

_LIBRARIES = ("torch", "numpy", "scipy", "numba", "qiskit", "qiskit-aer", "qiskit-ibm-runtime")


def compute_cache_key(value: object) -> str:
    """Return the SHA-256 of ``value``, of the code that it reaches, and of qphn and its libraries."""
    hasher = _Hasher()
    hasher.add_value(value)
    hasher.add_module_attributes()
    return hasher.digest.hexdigest()


class _Hasher:
    """A depth-first traversal of an object graph into one digest."""

    def __init__(self) -> None:
        self.digest = hashlib.sha256(_compute_environment_digest())
        # Visited objects are kept alive, so that no other object reuses an id.
        self._visited: dict[int, tuple[int, object]] = {}
        self._user_modules: list[ModuleType] = []
        self._strings: set[str] = set()

    def add_value(self, value: object) -> None:
        """Hash a value. A repeated mutable object is hashed by its index, so tied weights change the key."""
        if value is None or value is ... or type(value) in (bool, int, float, complex, str, bytes):
            self._add_token(repr(value))
            if isinstance(value, str):
                self._strings.add(value)
        elif id(value) in self._visited:
            self._add_token(f"reference {self._visited[id(value)][0]}")
        else:
            if not isinstance(value, tuple | frozenset):
                self._visited[id(value)] = len(self._visited), value
            if isinstance(value, ModuleType) and is_user_module(value):
                self._user_modules.append(value)
            self._add_token(f"{type(value).__name__}(")
            for component in _get_components(value):
                self.add_value(component)
            self._add_token(")")

    def add_module_attributes(self) -> None:
        """Hash each attribute of a user's module whose name occurs in the hashed code or strings.

        That follows ``package.module.function`` and ``getattr`` to the loaded code, until nothing is added.
        """
        hashed: set[tuple[int, str]] = set()
        while pending := [
            (index, name)
            for index, module in enumerate(self._user_modules)
            for name in sorted(vars(module).keys() & self._strings)
            if (index, name) not in hashed and not name.startswith("__")
        ]:
            hashed.update(pending)
            for index, name in pending:
                self.add_value((index, name, resolve_lazy_import(vars(self._user_modules[index])[name])))

    def _add_token(self, token: str) -> None:
        self.digest.update(f"{len(token)}:{token}".encode())


@functools.cache
def _compute_environment_digest() -> bytes:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    versions = [sys.version, *map(version, _LIBRARIES)]
    return hashlib.sha256(repr(versions).encode() + b"".join(map(Path.read_bytes, sources))).digest()


def _get_components(value: object) -> Iterable[object]:
    """Return the simpler values that determine ``value``."""
    match value:
        case list() | tuple() if type(value) in (list, tuple):
            return value
        case dict() if type(value) is dict:
            return value.items()
        case set() | frozenset():
            return sorted(map(compute_cache_key, value))
        case torch.Tensor():
            return compute_digest(value), value.requires_grad
        case np.ndarray() if not value.dtype.hasobject:
            return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()
        case CodeType():
            names = value.co_names, value.co_varnames, value.co_freevars
            return value.co_code, value.co_exceptiontable, value.co_consts, names
        case ModuleType() | type() | FunctionType():
            return _get_definition_components(value)
        case QNN():
            parameters = value.input_params, value.weight_params, value.input_gradients
            return value.circuit, parameters, value.measurement.to_dict(), value.backend
        case LocalBackend():
            # An exact backend's seed still matters to fit(shots=), but its random entropy must not.
            is_seeded = value.shots is not None or get_generator_seed(value.rng) is not None
            return type(value), value.get_settings(), value.shots, is_seeded and value.rng.bit_generator.state
        case Backend():  # a custom backend need not list its options in get_settings
            return type(value), {name: item for name, item in vars(value).items() if name != "usage"}
        case QuantumCircuit():
            indices = {qubit: index for index, qubit in enumerate(value.qubits)}
            gates = [(gate.operation, [indices[qubit] for qubit in gate.qubits]) for gate in value.data]
            return value.num_qubits, gates
        case ParameterExpression():
            return (str(value),)
        case Target():
            return _get_target_components(value)
        case object(to_quantumchannel=convert_to_channel):
            return (convert_to_channel().data,)  # Aer's errors have random ids
    return _get_pickle_components(value)


def _get_target_components(target: Target) -> Iterable[object]:
    instructions = [
        repr((name, qubits, properties and (properties.error, properties.duration)))
        for name in target
        for qubits, properties in target[name].items()
    ]
    qubits = [(qubit.t1, qubit.t2, qubit.frequency) for qubit in target.qubit_properties or () if qubit]
    return target.dt, qubits, sorted(instructions)


def _get_pickle_components(value: object) -> Iterable[object]:
    reducer = copyreg.dispatch_table.get(type(value))
    try:
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    except TypeError, pickle.PicklingError:  # a lock or an open file among a module's globals
        return ()
    if isinstance(reduced, str):  # pickled by name, as a function under functools.cache is
        return reduced, getattr(value, "__wrapped__", None)
    return [list(item) if isinstance(item, Iterator) else item for item in reduced]


def _get_definition_components(value: ModuleType | type | FunctionType) -> Iterable[object]:
    """Identify installed code by its name and version, and the user's code by its content."""
    module = value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)
    module_name = getattr(module, "__name__", "__main__")
    components: list[object] = [module_name, getattr(value, "__qualname__", None)]
    if not is_user_module(module):
        components.append(str(getattr(sys.modules.get(module_name.partition(".")[0]), "__version__", "")))
        if not isinstance(value, FunctionType) or "<locals>" not in value.__code__.co_qualname:
            return components
    elif isinstance(value, ModuleType):
        file = getattr(value, "__file__", None)
        return [*components, file and Path(file).is_file() and Path(file).read_bytes()]
    elif isinstance(value, type):
        return [*components, value.__bases__, *_get_class_members(value)]
    else:
        components += [value.__code__, get_referenced_globals(value), list(_import_body_modules(value))]
    return [*components, value.__defaults__, value.__kwdefaults__, get_closure_variables(value)]


def _get_class_members(cls: type) -> Iterator[tuple[str, object]]:
    for name, member in vars(cls).items():
        for attribute in ("__func__", "fget", "func"):  # static and class methods, and properties
            member = member if isinstance(member, functools.partial) else getattr(member, attribute, member)
        if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_")):
            yield name, name if hasattr(member, "__set__") else member


def _import_body_modules(function: FunctionType) -> Iterator[ModuleType]:
    """Import and yield the modules that a function's body imports. One that fails to import is skipped."""
    for code in walk_code(function.__code__):
        instructions = [item for item in dis.get_instructions(code) if item.opname != "EXTENDED_ARG"]
        for level, from_list, instruction in zip(
            instructions, instructions[1:], instructions[2:], strict=False
        ):
            if instruction.opname == "IMPORT_NAME":
                with suppress(Exception):
                    yield __import__(
                        instruction.argval, function.__globals__, None, from_list.argval, level.argval
                    )
        if "import_module" in code.co_names or "__import__" in code.co_names:
            for constant in code.co_consts:
                if isinstance(constant, str):
                    with suppress(Exception):
                        yield importlib.import_module(constant)
