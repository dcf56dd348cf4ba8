"""Numbers as every view prints them."""

from collections.abc import Iterable

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")

# Each with its length in seconds, and how many of it are too many.
_TIME_UNITS = (
    ("µs", 1e-6, 999.5),
    ("ms", 1e-3, 999.5),
    ("s", 1, 120),
    ("min", 60, 120),
    ("h", 3600, 72),
    ("days", 86_400, float("inf")),
)


def format_bytes(count: int) -> str:
    """Format bytes in binary units, to three significant digits: `18.3 MiB`."""
    # Each unit is ten bits more than the one before.
    highest_bit = max(count.bit_length() - 1, 0)
    power = min(highest_bit // 10, len(_UNITS) - 1)
    return f"{_three_digits(count / 1024**power)} {_UNITS[power]}"


def format_rate(per_second: float) -> str:
    return f"{per_second:,.0f}" if per_second > 10 else f"{per_second:.2g}"


def format_seconds(seconds: float) -> str:
    """Give a time in the unit that suits it, with two or three digits."""
    for unit, length, limit in _TIME_UNITS:
        if seconds < limit * length:
            count = seconds / length
            return f"{count:.2g} {unit}" if count < 10 else f"{count:,.0f} {unit}"
    return "for ever"


def format_seconds_between(low: float, high: float) -> str:
    """Give a range of times, with its unit once if both have the same: `40 to 55 ms`."""
    first = format_seconds(low)
    last = format_seconds(high)
    number, _, unit = first.partition(" ")
    return f"{number if last.endswith(f' {unit}') else first} to {last}"


def format_ratio(ratio: float) -> str:
    """Format a ratio: `42.7×`. One above 1 is never rounded to 1."""
    if 1 < ratio < 1.001:
        return "under 1.001×"
    if 1 < ratio < 1.01:
        return f"{ratio:.3f}×"
    return f"{_three_digits(ratio)}×"


def plural(count: int, noun: str, nouns: str | None = None) -> str:
    """Put a count before its noun: `1 tile`, `1,024 tiles`. `nouns` is for an irregular plural."""
    if count != 1:
        noun = nouns or f"{noun}s"
    return f"{count:,} {noun}"


def _three_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def percent(part: int, whole: int) -> str:
    """Format a share, never as 0% for something, nor as 100% for less than all."""
    share = 100 * part / whole if whole else 0
    if 0 < share <= 0.5:
        return "<1%"
    if 99.5 <= share < 100:
        return ">99%"
    return f"{share:.0f}%"


def commas(entries: Iterable[object]) -> str:
    """Join sizes or indices as a shape is written: `8,128`."""
    return ",".join(map(str, entries))
