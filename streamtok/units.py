"""Sizes and durations as people write them."""

import re

from streamtok.errors import UsageError

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])i?)?b?", re.IGNORECASE)
_DURATION = re.compile(r"(\d+(?:\.\d+)?)\s*([smhd]?)", re.IGNORECASE)
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_size(size: int | str) -> int:
    """Bytes in `512M` or `2G`. The units are binary."""
    match = _SIZE.fullmatch(str(size).strip())
    if not match:
        raise UsageError(f"{size!r} is not a size. Write it like 512M or 2G.")
    return int(float(match[1]) * (1 << 10 * " kmgt".index((match[2] or " ").lower())))


def parse_duration(duration: float | str) -> float:
    """Seconds in `90s`, `5m`, `2h` or `1d`."""
    match = _DURATION.fullmatch(str(duration).strip())
    if not match:
        raise UsageError(f"{duration!r} is not a duration. Write it like 90s, 5m or 2h.")
    return float(match[1]) * _SECONDS[match[2].lower()]


def format_size(size: float) -> str:
    """A size that `parse_size` reads back, to three or four digits."""
    for unit, scale in (("T", GIB << 10), ("G", GIB), ("M", MIB), ("K", KIB)):
        if size >= scale:
            return f"{size / scale:.1f}".removesuffix(".0") + unit
    return f"{size:.0f}B"


def format_budget(size: float) -> str:
    """A `--memory` value of at least `size`."""
    return f"{-int(-size // (16 * MIB)) * 16}M"
