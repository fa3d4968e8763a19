"""The files that the release at commit adb7e09 stored. Import ``stored_directory`` as a fixture."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

VERSION_1_DIRECTORY = Path(__file__).parent / "storage" / "version1"
EXPECTED = json.loads((VERSION_1_DIRECTORY / "expected.json").read_text())
X = np.arange(-2, 2, 0.5)
Y = 2 * np.cos(X + 0.3) + 0.5 * X - 1


@pytest.fixture
def stored_directory(tmp_path):
    return shutil.copytree(VERSION_1_DIRECTORY, tmp_path / "stored")
