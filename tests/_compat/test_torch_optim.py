import torch

from qphn._compat.torch_optim import FusedAdam, copy_tensors


def test_fused_adam_matches_torch_adam():
    def minimize(optimizer_type):
        parameter = torch.nn.Parameter(torch.arange(3.0, dtype=torch.float64))
        optimizer = optimizer_type([{"params": [parameter], "lr": 0.1, "weight_decay": 0.01}])
        for _ in range(5):
            parameter.grad = parameter.detach().cos()
            optimizer.step()
        return parameter, optimizer.state[parameter]

    torch.testing.assert_close(minimize(FusedAdam), minimize(torch.optim.Adam), rtol=1e-12, atol=0)


def test_copy_tensors_accepts_mixed_dtypes():
    targets = [torch.zeros(2), torch.zeros((), dtype=torch.long)]
    copy_tensors(targets, [torch.ones(2), torch.tensor(3)])
    assert [target.tolist() for target in targets] == [[1, 1], 3]
