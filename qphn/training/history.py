"""The record of a training run."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
lazy import pandas as pd

type StopReason = Literal["finished", "patience", "shot_budget", "callback", "interrupted", "non-finite"]

_COLUMNS = ("loss", "validation_loss", "primacy", "quantum_share", "classical_share", "shots", "shot_count")


@dataclass(repr=False)
class History:
    """One entry for each epoch. Series that do not apply, such as r without a PHN, are empty.

    Attributes:
        stopped: Why training ended: ``"finished"``, ``"patience"``, ``"shot_budget"``, ``"callback"``,
            ``"interrupted"`` or ``"non-finite"``.
        series: The entries, by name.
    """

    stopped: StopReason = "finished"
    series: dict[str, list] = field(default_factory=lambda: defaultdict(list))

    def __len__(self) -> int:
        return len(self.series["loss"])

    @property
    def loss(self) -> np.ndarray:
        """The mean training loss, each batch's taken before its step."""
        return self._get_series("loss")

    @property
    def validation_loss(self) -> np.ndarray:
        """The loss on the validation rows, after the epoch."""
        return self._get_series("validation_loss")

    @property
    def primacy(self) -> np.ndarray:
        """A PHN's r = |s_c| / |s_q| after the epoch, with shape ``(epoch_count, output_count)``."""
        return self._get_series("primacy")

    @property
    def quantum_share(self) -> np.ndarray:
        """The circuit's share of the variance in the epoch, with shape ``(epoch_count, output_count)``."""
        return self._get_series("quantum_share")

    @property
    def classical_share(self) -> np.ndarray:
        """The MLP's share, which is ``1 - quantum_share``."""
        return 1 - self.quantum_share

    @property
    def shots(self) -> np.ndarray:
        """The shots for each circuit in the epoch. It is empty on an exact backend."""
        return self._get_series("shots")

    @property
    def shot_count(self) -> np.ndarray:
        """The shots used up to the end of the epoch: with gradients, validation and mitigation."""
        return self._get_series("shot_count")

    def to_frame(self) -> pd.DataFrame:
        """Return a table with a row for each epoch. With several outputs, names end in their index."""
        columns: dict[str, np.ndarray] = {}
        for name in _COLUMNS:
            if len(values := getattr(self, name)):
                outputs = values.reshape(len(values), -1).T
                columns |= {
                    name if len(outputs) == 1 else f"{name}_{k}": item for k, item in enumerate(outputs)
                }
        return pd.DataFrame(columns, index=pd.RangeIndex(1, len(self) + 1, name="epoch"))

    def _get_series(self, name: str) -> np.ndarray:
        return np.array(self.series[name][: len(self)])

    def __repr__(self) -> str:
        change = f", loss {self.series['loss'][0]:.4g} to {self.series['loss'][-1]:.4g}" if len(self) else ""
        return f"History({len(self)} epochs{change}, {self.stopped})"

    def _repr_html_(self) -> str:
        return f"<p>{self!r}</p>" + self.to_frame().to_html(max_rows=6, float_format="{:.4g}".format)
