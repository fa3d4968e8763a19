import gc
import os

import matplotlib
import pytest
import torch
from hypothesis import HealthCheck, settings

matplotlib.use("Agg")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"  # for the processes that tests start


def pytest_collection_modifyitems(items):
    # The longest first, so that workers end together.
    items.sort(key=lambda item: "notebooks/" not in item.name)


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all of torch and Qiskit


def pytest_unconfigure():
    gc.unfreeze()  # or Triton's bindings report the frozen objects as leaks


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)
