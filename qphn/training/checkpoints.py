"""Checkpoints, from which a training run resumes exactly."""

import contextlib
import textwrap
import time
from pathlib import Path
from typing import Any

from qphn._utils.archive import read_archive, write_archive
from qphn._utils.files import PathLike
from qphn.training.identity import (
    describe_fixed_settings,
    describe_mutable_settings,
    find_differences,
    migrate_version_1_identity,
)
from qphn.training.trainer import Trainer

FORMAT_VERSION = 2
_WRITE_INTERVAL_SECONDS = 2.0
_MAX_REPORTED_DIFFERENCES = 5


class Checkpoint:
    """The file of one training run. If it exists, the constructor loads its state into the trainer.

    The file holds the run's identity twice: as it was at the start, and as it was last seen. Each setting
    must match one of them, so both new objects and those that an interrupted ``fit`` advanced can resume.

    Raises:
        ValueError: If the file belongs to a run with other settings.
    """

    def __init__(self, path: PathLike, trainer: Trainer, seed: int | None) -> None:
        self._path, self._trainer, self._write_time = path, trainer, time.monotonic()
        self._identity = describe_fixed_settings(trainer, seed) | describe_mutable_settings(trainer)
        if not Path(path).exists():
            self.write_state()
            return
        content = read_archive(path, "checkpoint", FORMAT_VERSION)
        is_version_1 = "settings" in content
        content = self._migrate_version_1(content) if is_version_1 else content
        self._check_identity(content)
        trainer.load_state_dict(content["state"])
        if not is_version_1:
            self._identity = content["identity"]

    def write_state(self) -> None:
        """Store the trainer's state. Call it only between epochs."""
        self._write_content(self._identity, self._trainer.state_dict())

    def write_state_if_due(self) -> None:
        """Store the state, unless that was done within the last two seconds."""
        if time.monotonic() - self._write_time >= _WRITE_INTERVAL_SECONDS:
            self.write_state()

    def write_latest_settings(self) -> None:
        """Update the last seen settings after an aborted epoch, and keep the stored state."""
        with contextlib.suppress(OSError):  # it must not hide the error that aborted the epoch
            content = read_archive(self._path, "checkpoint", FORMAT_VERSION)
            if "identity" in content:
                self._write_content(content["identity"], content["state"])

    def _write_content(self, identity: object, state: object) -> None:
        content = {"identity": identity, "latest": describe_mutable_settings(self._trainer), "state": state}
        write_archive(self._path, "checkpoint", FORMAT_VERSION, content)
        self._write_time = time.monotonic()

    def _migrate_version_1(self, content: dict[str, Any]) -> dict[str, Any]:
        added_state = {
            "cuda_rngs": [],
            "loader_rngs": [],
            "shot_schedule": self._trainer.shot_schedule.state_dict(),
        }
        identity = migrate_version_1_identity(content["settings"], self._trainer)
        return {"identity": identity, "latest": {}, "state": content["state"] | added_state}

    def _check_identity(self, content: dict[str, Any]) -> None:
        latest_identity = content["identity"] | content["latest"]
        names = [difference.name for difference in find_differences(latest_identity, self._identity)]
        differences = [
            difference
            for difference in find_differences(content["identity"], self._identity)
            if any(name.startswith(difference.name) or difference.name.startswith(name) for name in names)
        ]
        if differences:
            details = "; ".join(
                f"{name}={_format_value(stored)}, but fit received {_format_value(current)}"
                for name, stored, current in differences[:_MAX_REPORTED_DIFFERENCES]
            )
            raise ValueError(
                f"the checkpoint {self._path} has {details}. Pass the stored settings, or another path"
            )


def _format_value(value: object) -> str:
    return textwrap.shorten(repr(value), 160, placeholder=" ...")
