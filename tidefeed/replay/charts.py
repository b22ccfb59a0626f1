"""Charts as SVG markup. Their colours come from the page's style sheet."""

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from html import escape

from tidefeed.intervals import Estimate
from tidefeed.replay import wording

WIDTH, HEIGHT = 480, 230
LEFT, RIGHT, TOP, BOTTOM = 48, 12, 10, 26
NAMES_WIDTH, ROW_HEIGHT, LONGEST_NAME = 160, 24, 24
COLOURS = 10
Scale = Callable[[float], float]


def over_time(
    title: str,
    times: Sequence[float],
    series: Mapping[str, Sequence[Estimate]],
    marks: Sequence[float] = (),
) -> str:
    """A line for each series, a band for the intervals of the first, and a rule at each mark."""
    first = next(iter(series.values()))
    highest = max(max(one.mean for own in series.values() for one in own), *map(_high, first))
    ticks = _ticks(0, highest)
    y = _scale(0, ticks[-1], HEIGHT - BOTTOM, TOP)
    # A log without times is drawn in order.
    places = times if max(times) > min(times) else range(len(times))
    x = _scale(min(places), max(places), LEFT, WIDTH - RIGHT)
    xs = [x(place) for place in places]
    parts = []
    for tick in ticks:
        parts.append(_line("grid", LEFT, y(tick), WIDTH - RIGHT, y(tick)))
        parts.append(_text(f"{tick:,g}", LEFT - 6, y(tick) + 4, "end"))
    for share, anchor in ((0, "start"), (0.5, "middle"), (1, "end")):
        label = _date(min(times) + share * (max(times) - min(times)))
        parts.append(_text(label, LEFT + share * (WIDTH - LEFT - RIGHT), HEIGHT - 6, anchor))
    for mark in (mark for mark in marks if mark <= max(times)):
        at = x(max(mark, min(times))) if places is times else LEFT
        parts.append(_line("mark", at, TOP, at, HEIGHT - BOTTOM))
    edges = [*(y(_high(one)) for one in first), *(y(max(_low(one), 0)) for one in first[::-1])]
    parts.append(f'<polygon class="band c0" points="{_points(xs + xs[::-1], edges)}"/>')
    for number, (name, own) in reversed(list(enumerate(series.items()))):
        ys = [y(one.mean) for one in own]
        parts.append(f'<g class="series {colour(number)}"><polyline points="{_points(xs, ys)}"/>')
        for time, one, left, top in zip(times, own, xs, ys, strict=True):
            parts.append(_dot(left, top, 2.5, f"{name}, {_date(time)}: {one.mean:,.4g}"))
        parts.append("</g>")
    return _figure(title, HEIGHT, parts)


def changes(title: str, gaps: Mapping[str, Estimate]) -> str:
    """A dot and its interval for each system but the first, beside a rule at zero."""
    ticks = _ticks(min(0, *map(_low, gaps.values())), max(0, *map(_high, gaps.values())))
    x, floor = _scale(ticks[0], ticks[-1], NAMES_WIDTH, WIDTH - 24), TOP + ROW_HEIGHT * len(gaps)
    parts = []
    for tick in ticks:
        parts.append(_line("grid" if tick else "zero", x(tick), TOP, x(tick), floor))
        parts.append(_text(f"{tick:g}", x(tick), floor + 18, "middle"))
    for number, (name, gap) in enumerate(gaps.items(), 1):
        top = TOP + ROW_HEIGHT * (number - 0.5)
        short = name if len(name) <= LONGEST_NAME else f"…{name[1 - LONGEST_NAME :]}"
        parts += [
            _text(short, NAMES_WIDTH - 10, top + 4, "end"),
            f'<g class="series {colour(number)}">',
            _line("interval", x(_low(gap)), top, x(_high(gap)), top),
            _dot(x(gap.mean), top, 4, f"{name}: {wording.change(gap)}"),
            "</g>",
        ]
    return _figure(title, floor + BOTTOM, parts)


def colour(number: int) -> str:
    return f"c{number % COLOURS}"


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers that span both."""
    high = high if high > low else low + 1
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(size * power for size in (1, 2, 5, 10) if (high - low) / (size * power) <= 5.01)
    return [step * count for count in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _scale(low: float, high: float, start: float, end: float) -> Scale:
    return lambda value: (
        start + (end - start) * ((value - low) / (high - low) if high > low else 0.5)
    )


def _low(one: Estimate) -> float:
    return one.mean if one.low is None else one.low


def _high(one: Estimate) -> float:
    return one.mean if one.high is None else one.high


def _date(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M}"


def _points(xs: Sequence[float], ys: Sequence[float]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))


def _line(kind: str, x1: float, y1: float, x2: float, y2: float) -> str:
    return f'<line class="{kind}" x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}"/>'


def _text(text: str, x: float, y: float, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _dot(x: float, y: float, radius: float, tip: str) -> str:
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius}"><title>{escape(tip)}</title></circle>'


def _figure(title: str, height: float, parts: Sequence[str]) -> str:
    return (
        f"<figure><figcaption>{escape(title)}</figcaption>"
        f'<svg viewBox="0 0 {WIDTH} {height}" role="img" aria-label="{escape(title)}">'
        f"{''.join(parts)}</svg></figure>"
    )
