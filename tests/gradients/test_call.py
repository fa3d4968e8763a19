import weakref

import pytest
import torch

import qphn


@pytest.mark.parametrize("shots", [None, 100])
def test_loss_does_not_retain_the_inputs_after_backward(shots):
    layer, x = qphn.QuantumLayer(qphn.reuploading(2), backend=qphn.Simulator(shots)), torch.rand(3, 2)
    loss, reference = layer(x).sum(), weakref.ref(x)
    loss.backward()
    del x
    assert reference() is None
