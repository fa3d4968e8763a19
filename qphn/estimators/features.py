"""The conversion of the user's features to scaled columns.

It has two stages. *Values* have one column for each feature: dates as days, booleans as 0 or 1, and
categories as level indices. *Scaled columns* span [−½, ½] on the training data. In them a category's own
column indicates its first level, and if it has over two levels, indicators of the others are appended.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy import ndarray
from numpy.typing import ArrayLike

from qphn.estimators.times import convert_dates_to_days

type FeatureType = Literal["number", "date", "boolean", "category"]

MAX_LEVEL_COUNT = 100


@dataclass(frozen=True)
class Feature:
    """How one feature converts to values.

    Attributes:
        origin: For dates, the day since 1970 whose value is 0.
        has_time_zone: For dates, whether they had a time zone; ``None`` if a stored model does not say.
        levels: For a category, its levels as strings.
    """

    type: FeatureType = "number"
    origin: int = 0
    has_time_zone: bool | None = None
    levels: tuple[str, ...] = ()

    @classmethod
    def from_column(cls, column: pd.Series) -> Self:
        """Infer the type of a training column."""
        if (dates := _parse_dates(column)) is not None:
            origin = int(min(np.floor(convert_dates_to_days(dates.dropna().nsmallest(1))), default=0))
            return cls("date", origin, isinstance(dates.dtype, pd.DatetimeTZDtype))
        inferred_type = pd.api.types.infer_dtype(column)
        if inferred_type == "boolean":
            return cls("boolean")
        is_text = inferred_type == "string" and pd.to_numeric(column.dropna(), errors="coerce").isna().any()
        if inferred_type != "categorical" and not is_text:
            return cls()
        levels = tuple(sorted(str(level) for level in column.dropna().unique()))
        if len(levels) > min(MAX_LEVEL_COUNT, max(2, len(column) // 2)):
            raise ValueError(
                f"the feature {column.name!r} has {len(levels):,} distinct labels, such as {levels[0]!r}, in "
                f"{len(column):,} rows. A category may have at most {MAX_LEVEL_COUNT} levels, and half as "
                "many as rows: convert the feature to numbers or dates, or drop it"
            )
        return cls("category", levels=levels)

    def convert_column(self, column: pd.Series, name: str) -> ArrayLike:
        """Return the values of ``column``, which must have the type that it had in training."""
        if self.type == "category":
            codes, labels = pd.factorize(column)
            if (codes < 0).any():
                raise ValueError(
                    f"the feature {name!r} is missing in row {codes.argmin()}: fill or drop that row"
                )
            indices = pd.Index(self.levels).get_indexer([str(label) for label in labels])
            if (indices < 0).any():
                raise ValueError(
                    f"the feature {name!r} has the unknown level {str(labels[indices.argmin()])!r}; "
                    f"its levels are {', '.join(map(repr, self.levels))}"
                )
            return indices[codes]
        dates = _parse_dates(column)
        if (dates is not None) != (self.type == "date"):
            raise ValueError(f"the feature {name!r} must hold {self.type}s, as it did in the fit")
        if dates is None:
            return column
        if self.has_time_zone not in (None, isinstance(dates.dtype, pd.DatetimeTZDtype)):
            raise ValueError(
                f"the feature {name!r} had {'a' if self.has_time_zone else 'no'} time zone in the fit, but "
                f"has {'none' if self.has_time_zone else 'one'} now: pass times "
                f"{'with their zone' if self.has_time_zone else 'without a zone, on the clock of the fit'}"
            )
        return convert_dates_to_days(dates, self.origin)


@dataclass(frozen=True)
class FeatureScaler:
    """The map from values to scaled columns. ``center`` and ``range`` have one entry for each feature."""

    features: Sequence[Feature]
    center: ndarray
    range: ndarray

    @classmethod
    def from_values(cls, features: Sequence[Feature], values: ndarray) -> Self:
        """Fit the scaler to training values, with shape ``(row_count, feature_count)``."""
        is_category = [feature.type == "category" for feature in features]
        low, high = np.where(is_category, 0, values.min(axis=0)), np.where(is_category, 1, values.max(axis=0))
        return cls(features, (low + high) / 2, np.where(high > low, high - low, 1))

    @property
    def column_features(self) -> ndarray:
        """For each scaled column, the index of its feature."""
        appended = [index for index, _ in self._list_appended_levels()]
        return np.array([*range(len(self.features)), *appended])

    @property
    def origins(self) -> ndarray:
        """What to add to values, so that dates are days since 1970."""
        return np.array([feature.origin for feature in self.features])

    def scale_values(self, values: ndarray) -> ndarray:
        """Return the scaled columns, with shape ``(row_count, column_count)``."""
        is_category = [feature.type == "category" for feature in self.features]
        scaled = (np.where(is_category, values == 0, values) - self.center) / self.range
        indicators = [(values[:, index] == level) - 0.5 for index, level in self._list_appended_levels()]
        return np.column_stack([scaled, *indicators])

    def _list_appended_levels(self) -> list[tuple[int, int]]:
        return [
            (index, level)
            for index, feature in enumerate(self.features)
            if len(feature.levels) > 2
            for level in range(1, len(feature.levels))
        ]


@dataclass(frozen=True)
class SeriesKeys:
    """The categories that tell apart the series of a long-format table. The default is a single series.

    Attributes:
        feature_indices: The key features.
        codes: Each series' level indices, with shape ``(series_count, len(feature_indices))``.
    """

    feature_indices: list[int] = field(default_factory=list)
    codes: ndarray = field(default_factory=lambda: np.zeros((1, 0), int))

    @classmethod
    def from_values(cls, features: Sequence[Feature], values: ndarray, time_index: int) -> Self:
        """Find a minimal set of categories that, with the time, identifies nearly every row."""

        def identifies_rows(indices: list[int]) -> bool:
            return pd.DataFrame(values[:, [time_index, *indices]]).duplicated().mean() < 0.05

        indices = [index for index, feature in enumerate(features) if feature.type in ("category", "boolean")]
        if not indices or not identifies_rows(indices):
            return cls()
        for index in indices[::-1]:
            if identifies_rows(remaining := [other for other in indices if other != index]):
                indices = remaining
        codes = pd.DataFrame(values[:, indices]).drop_duplicates().to_numpy(int)
        return cls(indices, np.unique(codes, axis=0)) if indices else cls()

    def get_series_indices(self, values: ndarray) -> ndarray:
        """Return each row's series, or −1 for a combination of levels that training did not have."""
        if not self.feature_indices:
            return np.zeros(len(values), int)
        rows = pd.MultiIndex.from_arrays(values[:, self.feature_indices].astype(int).T)
        return pd.MultiIndex.from_arrays(self.codes.T).get_indexer(rows)


def convert_to_frame(X: ArrayLike) -> pd.DataFrame | None:
    """Return ``X`` as a DataFrame if it is one or is an array of dates, and otherwise ``None``."""
    if isinstance(X, pd.DataFrame):
        return X
    return pd.DataFrame(X) if getattr(getattr(X, "dtype", None), "kind", None) in ("M", "m") else None


def convert_frame(frame: pd.DataFrame, features: Sequence[Feature], names: Sequence[str]) -> pd.DataFrame:
    """Return the values of ``frame``, under its own column labels."""
    converted = frame.copy(deep=False)
    for index, (feature, name) in enumerate(zip(features, names, strict=True)):
        converted.isetitem(index, feature.convert_column(frame.iloc[:, index], name))
    return converted


def get_feature_index(feature: int | str, names: Sequence[str]) -> int:
    """Return the index of a feature that is specified by name or by index."""
    if isinstance(feature, str) and feature in names:
        return names.index(feature)
    if isinstance(feature, int | np.integer) and 0 <= feature < len(names):
        return int(feature)
    raise ValueError(f"there is no feature {feature!r}; the features are {', '.join(map(repr, names))}")


def _parse_dates(column: pd.Series) -> pd.Series | None:
    """Return ``column`` with a datetime or timedelta dtype, or ``None`` if it does not hold dates."""
    if column.dtype.kind in "Mm" and isinstance(column.dtype, np.dtype | pd.DatetimeTZDtype):
        return column
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    inferred_type = pd.api.types.infer_dtype(column)
    if inferred_type == "string" and column.str.match(r"\d{4}-\d\d").all():
        has_zone = column.str.contains(r"[T ]\d.*(?:Z|[+-]\d\d(?::?\d\d)?)$")
    elif inferred_type in ("datetime64", "datetime", "date"):
        has_zone = column.dropna().map(lambda value: getattr(value, "tzinfo", None) is not None)
    else:
        return None
    if has_zone.any() != has_zone.all():
        raise ValueError(f"the feature {column.name!r} mixes times with and without a time zone")
    return pd.to_datetime(column, format="ISO8601", utc=bool(has_zone.any()))
