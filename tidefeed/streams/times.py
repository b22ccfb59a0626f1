"""Instants. Inside Tidefeed one is a float of epoch seconds, rounded to the millisecond."""

from datetime import UTC, datetime

DAY = 86_400.0
YEAR_ONE = datetime.min.replace(tzinfo=UTC).timestamp()
# An epoch number under the first bound is in seconds, under the second in milliseconds,
# and under the third in microseconds. Each bound is just past the year 9999 in its unit.
SECONDS_BELOW, MILLISECONDS_BELOW, MICROSECONDS_BELOW = 2.6e11, 2.6e14, 2.6e17


def to_seconds(instant: object, field: str = "timestamp", earliest: float = 0.0) -> float:
    """Read an epoch number, ISO 8601 text or a datetime. One with no zone is in UTC."""
    if type(instant) is not int and not isinstance(instant, float):
        instant = _to_number(instant, field)
    if earliest <= instant < SECONDS_BELOW:
        return round(instant * 1e3) / 1e3
    if 0 <= instant < MILLISECONDS_BELOW:
        return round(instant) / 1e3
    if 0 <= instant < MICROSECONDS_BELOW:
        return round(instant / 1e3) / 1e3
    raise ValueError(f"`{field}` is before 1970, or is no epoch time in seconds, ms or µs")


def _to_number(instant: object, field: str) -> float:
    if isinstance(instant, str):
        try:
            # Eight digits are an ISO date, such as 20240131.
            if len(instant) > 8 and instant.replace(".", "", 1).isdecimal():
                return float(instant)
            instant = datetime.fromisoformat(instant)
        except ValueError:
            raise ValueError(
                f"`{field}` is neither ISO 8601 nor an epoch number: {str(instant)[:40]!r}"
            ) from None
    if not isinstance(instant, datetime):
        raise ValueError(f"`{field}` must be ISO 8601 text or an epoch number")
    return instant.replace(tzinfo=instant.tzinfo or UTC).timestamp()
