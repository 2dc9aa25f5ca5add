"""Numbers as people read them, the same in every view."""

from datetime import datetime


def tokens(count: float | None) -> str:
    if count is None:
        return "unknown"
    if abs(count) % 1000 == 500 and 1000 < abs(count) < 999_000:  # as near to one thousand as to the next
        return f"{count / 1000:g}k"
    for size, unit in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(count) >= 0.9995 * size:
            return f"{count / size:.{3 if abs(count) >= 99.5 * size or unit != 'k' else 2}g}{unit}"
    return f"{count:.0f}"


def dollars(amount: float | None, *, at_least: bool = False) -> str:
    if amount is None:
        return "unknown"
    size = abs(amount)
    digits = 0 if size >= 100 else 2 if size >= 0.1 or size == 0 else 3 if size >= 0.01 else 4
    return f"{'at least ' * at_least}{'-' if amount < 0 else ''}${size:,.{digits}f}"


def monthly(usd: float | None) -> str:
    return "" if usd is None else f", about {dollars(usd)} a month"


def duration(seconds: float) -> str:
    for size, unit in ((86_400, "day"), (3_600, "hour"), (60, "minute")):
        if seconds >= 1.5 * size:
            return counted(seconds / size, unit)
    return counted(seconds, "second")


def dates(first: datetime, last: datetime) -> str:
    return f"on {last:%Y-%m-%d}" if first.date() == last.date() else f"from {first:%Y-%m-%d} to {last:%Y-%m-%d}"


def percent(share: float | None) -> str:
    if share is None:
        return "unknown"
    return f"{share:.1%}" if 0 < abs(share) < 0.01 or 0.99 < share < 1 else f"{share:.0%}"


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if round(number) == 1 else 's'}"


def one_line(text: str) -> str:
    return " ".join(text.split())
