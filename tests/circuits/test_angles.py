import operator

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from qiskit.circuit import Parameter, ParameterExpression, ParameterVector

from qphn.circuits.angles import AngleMap
from tests.reference import build_circuit, build_layer, make_tensor

x, w = Parameter("x"), Parameter("w")
INPUTS, WEIGHTS, CONSTANTS = ParameterVector("x", 2), ParameterVector("w", 2), ParameterVector("k", 2)
NUMBERS = st.sampled_from([0.0, 1.0, -1.0, 2.0, 0.5, -1.7])
OPERATIONS = [
    operator.add,
    operator.sub,
    operator.mul,
    lambda a, b: a / (2 + b * b),
    lambda a, b: a + b - b,
    lambda a, b: 0 * a + b,
    lambda a, b: np.dot([1, 0], [a, b]),
    lambda a, b: (a - a) * b + a,
    lambda a, b: a**2 - b,
    lambda a, b: 2 ** np.cos(a) * b,
    lambda a, b: np.sin(a) + 0 * b,
]
EXPRESSIONS = st.recursive(
    st.sampled_from([*INPUTS, *WEIGHTS, *CONSTANTS]) | NUMBERS,
    lambda children: st.builds(operator.call, st.sampled_from(OPERATIONS), children, children),
    max_leaves=6,
)


@settings(max_examples=300)
@given(expressions=st.tuples(EXPRESSIONS, EXPRESSIONS), constants=st.tuples(NUMBERS, NUMBERS))
def test_layer_matches_qiskit_binding_on_random_expressions(expressions, constants):
    """Expressions include cancellations, and the parameters k are bound before the layer is built."""
    assume(any(isinstance(expression, ParameterExpression) for expression in expressions))
    circuit = build_circuit(2, ("ry", expressions[0], 0), ("rx", expressions[1], 1))
    circuit.assign_parameters(dict(zip(CONSTANTS, constants, strict=True)), strict=False, inplace=True)
    values = dict(zip([*INPUTS, *WEIGHTS], [0.37, -0.81, 1.23, 0.59], strict=True))
    inputs, weights = ([p for p in vector if p in circuit.parameters] for vector in (INPUTS, WEIGHTS))
    layer = build_layer(circuit, ["IX", "IZ", "YI", "ZI"], [values[p] for p in weights], input_params=inputs)
    a, b = (float(item.params[0]) for item in circuit.assign_parameters(values, strict=False).data)
    expected = [np.sin(a), np.cos(a), -np.sin(b), np.cos(b)]
    np.testing.assert_allclose(layer(make_tensor([values[p] for p in inputs])).detach(), expected, atol=1e-9)


def test_cancelled_parameter_is_never_read():
    for _ in range(30):  # Qiskit's choice of symbol depends on each parameter's random id
        inputs, weight = ParameterVector("x", 2), Parameter("w")
        angle_map = AngleMap([0 * inputs[0] + weight, np.dot([0, 1], inputs)], inputs, [weight])
        assert angle_map.compute_dense(make_tensor([[1.0, 2.0]]), make_tensor([3.0])).tolist() == [[3, 2]]


def test_angle_map_rejects_a_result_that_differs_from_qiskit(monkeypatch):
    monkeypatch.setattr("qphn.circuits.angles._FUNCTIONS", {"sin": torch.cos})
    with pytest.raises(ValueError, match=r"sin\(x\) evaluates to"):
        AngleMap([x.sin()], [x], [])


def test_angle_map_matches_qiskit_on_every_function():
    functions = ("sin", "cos", "tan", "arcsin", "arccos", "arctan", "exp", "log", "abs", "sign", "conjugate")
    expressions = [getattr(x * w + 0.1, name)() for name in functions]
    expressions += [
        x,
        w,
        -w,
        x / w,
        x**2,
        x**3,
        2**w,
        w**x,
        w**0.5,
        w - w,
        x.exp().abs(),
        (3 - x) * (3 - w),
        x**2,
    ]
    actual = AngleMap(expressions, [x], [w]).compute_dense(make_tensor([[0.3], [0.6]]), make_tensor([0.7]))
    expected = [
        [float(e.bind({x: v, w: 0.7}, allow_unknown_parameters=True)) for e in expressions]
        for v in (0.3, 0.6)
    ]
    np.testing.assert_allclose(actual, expected, rtol=1e-14)


def test_angle_map_stacks_expressions_with_one_structure():
    xs, ws = ParameterVector("x", 30), ParameterVector("w", 30)
    angles = AngleMap([a * b + k + 0.5 for k, (a, b) in enumerate(zip(xs, ws, strict=True))], xs, ws)
    assert [group.shape for group in angles(torch.ones(4, 30), torch.ones(30))] == [(4, 30)]


def test_angle_map_rejects_complex_angles():
    with pytest.raises(ValueError, match="not a real function"):
        AngleMap([1j * w], [], [w])
