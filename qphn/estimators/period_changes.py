"""Compare the periods that two fits found."""

import numpy as np
import pandas as pd

MIN_RELATIVE_SHARE = 0.05
PERIOD_TOLERANCE = 0.05


def find_period_changes(before: pd.DataFrame, after: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows of two period tables whose period the other lacks: the lost ones and the new ones.

    Periods match within ``PERIOD_TOLERANCE``, relatively. A sinusoid is ignored if it explains less than
    ``MIN_RELATIVE_SHARE`` of the variance that the strongest one does.
    """
    min_share = MIN_RELATIVE_SHARE * max([*before["share"], *after["share"]], default=0)

    def select_unmatched(table: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
        ratios = np.divide.outer(table["period"].to_numpy(), other["period"].to_numpy())
        return table[(table["share"] >= min_share) & ~(abs(ratios - 1) <= PERIOD_TOLERANCE).any(axis=1)]

    return select_unmatched(before, after), select_unmatched(after, before)
