import torch
from torch import nn

import qphn
from qphn.nn.substitution import substitute_outputs


def test_substitute_outputs_replaces_each_call_and_shares_weights():
    layer, calls = qphn.QuantumLayer(qphn.reuploading(2), ["IZ", "ZI"]), []
    model = nn.Sequential(layer, nn.Linear(2, 2), layer)

    def double_inputs(called_layer, inputs):
        calls.append((called_layer, inputs.shape))
        return 2 * inputs.double()

    x = torch.rand(4, 3, 2)
    substituted = substitute_outputs(model, double_inputs)
    torch.testing.assert_close(substituted(x), 2 * model[1](2 * x))
    assert calls == [(layer, (12, 2))] * 2
    assert substituted[1].weight is model[1].weight and layer.backend.usage == (0, 0)
