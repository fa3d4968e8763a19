"""The angle map: a differentiable torch function from inputs and weights to a lowered circuit's angles."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from qiskit.circuit import Parameter, ParameterExpression
from torch import Tensor
lazy import sympy

_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "Add": lambda *terms: functools.reduce(torch.add, terms),
    "Mul": lambda *factors: functools.reduce(torch.mul, factors),
    "Pow": torch.pow,
    "Abs": torch.abs,
    "re": torch.clone,
    "im": torch.zeros_like,
    "conjugate": torch.clone,
    **{f: getattr(torch, f) for f in ("sin", "cos", "tan", "asin", "acos", "atan", "exp", "log", "sign")},
}


class ExpressionTree(NamedTuple):
    """An expression, or a stack of expressions that have the same structure.

    A leaf is ``"x"`` or ``"w"``, whose data is a column index for each expression, or ``None`` for all
    columns; ``"number"``, with a value for each; or ``"exponent"``, with one value for all.
    """

    name: str
    children: tuple[ExpressionTree, ...] = ()
    data: Any = None

    def depends_on(self, source: str) -> bool:
        """Return whether the tree reads ``source``, which is ``"x"`` or ``"w"``."""
        return self.name == source or any(child.depends_on(source) for child in self.children)

    def compute_columns(self, x: Tensor, w: Tensor) -> Tensor:
        """Return one column for each expression of a stack."""
        if self.children:
            return _FUNCTIONS[self.name](*(child.compute_columns(x, w) for child in self.children))
        if self.name in ("x", "w"):
            source = x if self.name == "x" else w
            if self.data is None:
                return source
            if not source.is_cpu:  # on CUDA, its backward pass is deterministic, unlike that of gather
                return source[..., self.data]
            # On many rows, gather is four times as fast as index_select.
            return source.gather(-1, self.data.expand(*source.shape[:-1], -1))
        return self.data

    def move_to(self, device: torch.device) -> ExpressionTree:
        """Return the stack with its tensors on ``device``."""
        data = self.data.to(device) if isinstance(self.data, Tensor) else self.data
        return ExpressionTree(self.name, tuple(child.move_to(device) for child in self.children), data)


class AngleMap:
    """The angles of a lowered circuit, as functions of inputs ``x`` and weights ``w``.

    A call returns the groups of an ``AngleTensors``. Expressions with the same structure form one group,
    computed by one sequence of torch calls. Plain parameters are read from ``x`` and ``w`` with no call.

    Attributes:
        parameter_indices: For each angle, its column in the concatenated groups.
    """

    def __init__(
        self,
        expressions: Sequence[ParameterExpression],
        inputs: Sequence[Parameter],
        weights: Sequence[Parameter],
    ) -> None:
        leaves = {
            parameter.name: ExpressionTree(source, data=index)
            for source, parameters in (("x", inputs), ("w", weights))
            for index, parameter in enumerate(parameters)
        }
        trees = [_convert_expression(expression, leaves) for expression in expressions]
        by_structure: dict[str, list[ExpressionTree]] = defaultdict(list)
        for tree in dict.fromkeys(trees):
            if tree.name not in ("x", "w"):
                by_structure[_describe_structure(tree)].append(tree)
        groups = [(_stack_trees(members), members) for members in by_structure.values()]
        for source in ("x", "w"):
            if any(tree.name == source for tree in trees) or not any(s.depends_on(source) for s, _ in groups):
                groups.append(
                    (ExpressionTree(source), [leaf for leaf in leaves.values() if leaf.name == source])
                )
        groups.sort(key=lambda group: not group[0].depends_on("x"))
        columns = {tree: k for k, tree in enumerate(tree for _, members in groups for tree in members)}
        self.num_inputs = len(inputs)
        self.parameter_indices = np.array([columns[tree] for tree in trees], dtype=np.int64)
        self._stacks = [stack for stack, _ in groups]
        self._device_stacks: dict[torch.device, list[ExpressionTree]] = {}
        self._is_identity = not by_structure
        if any(not isinstance(expression, Parameter) for expression in expressions):
            self._check_against_qiskit(expressions, inputs, weights)

    def __call__(self, x: Tensor, w: Tensor) -> Sequence[Tensor]:
        """Return the groups for inputs ``(row_count, N)``, and weights ``(W,)`` or ``(row_count, W)``."""
        if self._is_identity:
            return x, w
        stacks = self._stacks if x.is_cpu else self._get_device_stacks(x.device)
        x, w = x.double(), w.double()
        return [stack.compute_columns(x, w) for stack in stacks]

    def compute_dense(self, x: Tensor, w: Tensor) -> Tensor:
        """Return every angle of every row, with shape ``(row_count, angle_count)``."""
        groups = [group.double().expand(x.shape[0], -1) for group in self(x, w)]
        return torch.cat(groups, dim=1)[:, self.parameter_indices]

    def get_input_coefficients(self, w: Tensor) -> np.ndarray:
        """Return the matrix A, of shape ``(N, angle_count)``, for which the angles are ``x @ A + b``.

        Raises:
            ValueError: If an angle is not affine in the inputs.
        """
        basis, w = torch.eye(self.num_inputs, dtype=torch.float64), w.detach().cpu().double()
        coefficients = [_compute_coefficients(stack, basis, w) for stack in self._stacks]
        return torch.cat(coefficients, dim=1).numpy()[:, self.parameter_indices]

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_device_stacks": {}}

    def _get_device_stacks(self, device: torch.device) -> list[ExpressionTree]:
        if device not in self._device_stacks:
            self._device_stacks[device] = [stack.move_to(device) for stack in self._stacks]
        return self._device_stacks[device]

    def _check_against_qiskit(
        self,
        expressions: Sequence[ParameterExpression],
        inputs: Sequence[Parameter],
        weights: Sequence[Parameter],
    ) -> None:
        """Compare each angle with Qiskit's own binding at one point, since ``sympify`` has had faults."""
        point = np.random.default_rng(0).uniform(0.1, 0.6, len(inputs) + len(weights))
        values = dict(zip([*inputs, *weights], point.tolist(), strict=True))
        x, w = torch.from_numpy(point).split([len(inputs), len(weights)])
        for expression, actual in zip(expressions, self.compute_dense(x[None], w)[0].tolist(), strict=True):
            if isinstance(expression, Parameter) or not isinstance(expression, ParameterExpression):
                continue
            try:
                expected = complex(expression.bind_all({p: values[p] for p in expression.parameters}))
            except ArithmeticError, RuntimeError:  # the point is outside the expression's domain
                continue
            if abs(expected) < 1e6 and abs(actual - expected) > 1e-6 * (1 + abs(expected)):
                raise ValueError(
                    f"the angle {expression} evaluates to {actual} in torch but to {expected} in Qiskit: "
                    "write it in a simpler form"
                )


def _convert_expression(expression: ParameterExpression, leaves: dict[str, ExpressionTree]) -> ExpressionTree:
    if isinstance(expression, Parameter):
        return leaves[expression.name]
    if not isinstance(expression, ParameterExpression):
        return _parse_sympy(sympy.sympify(expression), leaves)
    # If parameters cancel, as in 0 * x + w, `sympify` returns an arbitrary one of them. `str` names the right
    # one.
    return leaves[str(expression)] if expression.is_symbol() else _parse_sympy(expression.sympify(), leaves)


def _parse_sympy(expression: sympy.Expr, leaves: dict[str, ExpressionTree]) -> ExpressionTree:
    if expression.is_Symbol:
        return leaves[expression.name]
    name = type(expression).__name__
    if expression.is_number and expression.is_real:
        return ExpressionTree("number", data=float(expression))
    if expression.is_number or name not in _FUNCTIONS:
        raise ValueError(
            f"an angle holds '{expression}', which is not a real function that torch can evaluate"
        )
    children = [_parse_sympy(argument, leaves) for argument in expression.args]
    if name != "Pow":
        children.sort(key=_describe_structure)
    elif children[1].name == "number":  # a tensor exponent would make higher derivatives NaN at 0
        children[1] = children[1]._replace(name="exponent")
    return ExpressionTree(name, tuple(children))


def _describe_structure(tree: ExpressionTree) -> str:
    if tree.name == "exponent":
        return repr(tree.data)
    return f"{tree.name}({','.join(map(_describe_structure, tree.children))})"


def _stack_trees(trees: Sequence[ExpressionTree]) -> ExpressionTree:
    """Merge trees with the same structure into one whose leaves hold vectors."""
    first = trees[0]
    if first.children:
        siblings = zip(*(tree.children for tree in trees), strict=True)
        return ExpressionTree(first.name, tuple(map(_stack_trees, siblings)))
    if first.name == "exponent":
        return first
    dtype = torch.float64 if first.name == "number" else torch.int64
    return ExpressionTree(
        first.name, data=torch.tensor([tree.data for tree in trees], dtype=dtype, device="cpu")
    )


def _compute_coefficients(tree: ExpressionTree, basis: Tensor, w: Tensor) -> Tensor:
    """Return the coefficients of the inputs in an affine stack, given the identity matrix ``basis``."""
    if tree.name == "x":
        return tree.compute_columns(basis, w)
    if not tree.depends_on("x"):
        return torch.zeros_like(tree.compute_columns(basis, w)).expand(len(basis), -1)
    if tree.name == "Add":
        return _FUNCTIONS["Add"](*(_compute_coefficients(child, basis, w) for child in tree.children))
    if tree.name == "Mul" and sum(child.depends_on("x") for child in tree.children) == 1:
        return _FUNCTIONS["Mul"](
            *(
                _compute_coefficients(child, basis, w)
                if child.depends_on("x")
                else child.compute_columns(basis, w)
                for child in tree.children
            )
        )
    operation = {"Mul": "a product", "Pow": "a power"}.get(tree.name, tree.name)
    raise ValueError(
        f"an angle is not affine in the inputs (it takes {operation} of them), so there is no Fourier series"
    )
