import pytest

from qphn._utils.durations import format_duration


@pytest.mark.parametrize(
    ("days", "expected"),
    [
        (1 / 3, "8 hours"),
        (0.9999999, "1 day"),
        (365.2425, "365.24 days"),
        (11 * 365.2425, "11 years"),
        (1 / 96, "15 minutes"),
        (0.25 / 86400, "0.25 seconds"),
    ],
)
def test_format_duration_selects_unit(days, expected):
    assert format_duration(days) == expected
