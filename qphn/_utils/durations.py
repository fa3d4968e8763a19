"""Format a duration in its natural unit."""

DAYS_PER_YEAR = 365.2425
# Each unit's name, its length in days, and the smallest count for which it is used.
UNITS = (
    ("year", DAYS_PER_YEAR, 1.9),
    ("day", 1.0, 0.999),
    ("hour", 1 / 24, 0.999),
    ("minute", 1 / 1440, 0.999),
    ("second", 1 / 86400, 0.0),
)


def select_time_unit(days: float) -> tuple[str, float]:
    """Return the name and the length in days of the unit in which to show a duration of ``days``."""
    return next((name, length) for name, length, min_count in UNITS if days >= min_count * length)


def format_duration(days: float) -> str:
    """Return a duration to five significant digits: ``8 hours`` for a third of a day."""
    name, length = select_time_unit(days)
    count = f"{days / length:.5g}"
    return f"{count} {name}{'' if count == '1' else 's'}"
