import numpy as np
import torch
from torch import nn

import qphn

X = np.linspace(-3, 3, 40)
Y = np.sin(X) + 0.2 * X


def make_phn(backend=None, observable="Z", activation=None):
    """Return a PHN with fixed initial weights. With a backend, it has dropout."""
    torch.manual_seed(1)
    classical = nn.Sequential(
        qphn.mlp(1, [8], 8), activation or nn.Dropout(0.1 if backend else 0), nn.Linear(8, 1)
    )
    return qphn.PHN(qphn.QuantumLayer(qphn.reuploading(1), observable, backend=backend), classical)


def get_weights(model):
    return nn.utils.parameters_to_vector(model.parameters()).detach()


def interrupt_at(epoch):
    def raise_interrupt(_, history):
        if len(history) == epoch:
            raise KeyboardInterrupt

    return raise_interrupt
