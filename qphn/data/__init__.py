"""Two real series that ship with the package, both in the public domain.

``co2``
    Weekly CO₂ at Mauna Loa in ppm, 1958 to 2001, with gaps. C. D. Keeling and T. P. Whorf (2004),
    Carbon Dioxide Information Analysis Center.
``elnino``
    Monthly sea surface temperature of the Niño 1+2 region in °C, 1950 to 2010. NOAA, ERSST v3b.

Both are taken from the copies in statsmodels.
"""

from pathlib import Path

import pandas as pd

from qphn._utils.validation import check_choice
from qphn.tables.reader import read_table

__all__ = ["load", "path"]

NAMES = ("co2", "elnino")


def path(name: str) -> Path:
    """Return the path of a bundled series' CSV file.

    Args:
        name: ``"co2"`` or ``"elnino"``.
    """
    check_choice("name", name, NAMES)
    return Path(__file__).with_name(f"{name}.csv")


def load(name: str) -> pd.DataFrame:
    """Load a bundled series.

    Args:
        name: ``"co2"`` or ``"elnino"``.

    Returns:
        The rows that have a measurement, with the columns ``date`` and either ``co2`` or ``sst``.
    """
    return read_table(path(name)).dropna().reset_index(drop=True)
