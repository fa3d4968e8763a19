"""Inspecting functions and modules, to identify the user's code in checkpoints and sweep keys."""

import dis
import re
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, LazyImportType, ModuleType

_INSTALLED_PATH = re.compile(r"[\\/](site|dist)-packages[\\/]")


def is_user_module(module: ModuleType | None) -> bool:
    """Return whether a module is outside qphn, the standard library and the installed packages."""
    return is_user_package(getattr(module, "__name__", "__main__").partition(".")[0])


def is_user_code(definition: FunctionType | type) -> bool:
    """Return whether a function or a class is defined in a module of the user's."""
    return is_user_module(sys.modules.get(definition.__module__))


def walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield a code object and every code object nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code(constant)


def get_referenced_globals(function: FunctionType) -> dict[str, object]:
    """Return the global variables that a function reads, sorted by name, with lazy imports resolved."""
    names = {
        instruction.argval
        for code in walk_code(function.__code__)
        for instruction in dis.get_instructions(code)
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    }
    variables = function.__globals__
    return {name: resolve_lazy_import(variables[name]) for name in sorted(names & variables.keys())}


def get_closure_variables(function: FunctionType) -> dict[str, object]:
    """Return the variables of enclosing functions that a function reads and that are already assigned."""
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            variables[name] = cell.cell_contents
        except ValueError:
            continue
    return variables


def resolve_lazy_import(value: object) -> object:
    """Return what a pending ``lazy import`` names, or ``None`` if it is not installed; else ``value``."""
    try:
        return value.resolve() if isinstance(value, LazyImportType) else value
    except ImportError:
        return None


def is_user_package(name: str) -> bool:
    """Return whether the top-level package ``name`` is the user's. It decides for all its submodules."""
    if name == "qphn" or name in sys.stdlib_module_names:
        return False
    attributes = getattr(sys.modules.get(name), "__dict__", {})
    path = attributes.get("__file__") or next(iter(attributes.get("__path__", ())), "")
    return name == "__main__" or not _INSTALLED_PATH.search(path)
