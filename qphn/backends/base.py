"""The public import path of the classes that a custom backend implements and receives."""

from qphn.execution.angles import Angles, AngleTensors
from qphn.execution.estimate import Estimate, ExecutionConfig, Usage
from qphn.execution.interface import Adjoint, Backend, Executable

__all__ = [
    "Adjoint",
    "AngleTensors",
    "Angles",
    "Backend",
    "Estimate",
    "Executable",
    "ExecutionConfig",
    "Usage",
]
