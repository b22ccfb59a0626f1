"""A replay's report as one HTML page, with no script and nothing to fetch."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from html import escape
from importlib.resources import files

from tidefeed.intervals import Estimate
from tidefeed.replay import charts, wording
from tidefeed.replay.report import Figures, Period, Report

_FRAME = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{style}</style>
<h1>{title}</h1>
{body}
</html>
"""
_MEANINGS = (
    "A probe is an event in which a user with an earlier event turns to an item that is new to "
    "them. Hit rate, NDCG and MRR say whether the list held that item, and how high.",
    "Coverage is the share of all items that were shown. Novelty is higher for items that few "
    "users touch, and diversity for lists whose items have different audiences. Gini is 0 if all "
    "items are shown equally often, and near 1 if a few get all the showings.",
    "New users are in their first visit. New items were untouched during the warm-up.",
)


def render(report: Report, log_name: str) -> str:
    style = files(__package__).joinpath("page.css").read_text("utf-8")
    title = escape(f"Replay of {log_name}")
    return _FRAME.format(title=title, style=style, body="\n".join(_body(report)))


def _body(report: Report) -> Iterator[str]:
    yield from _paragraphs([wording.summary(report), *wording.verdicts(report)])
    yield "<h2>All probes</h2>"
    yield _tables(report.systems, report.k)
    yield from _paragraphs([" ".join(wording.notes(report))], "note")
    yield from _changes(report)
    yield from _over_time(report)
    for segment, title in wording.segment_titles(report).items():
        systems = wording.in_segment(report, segment)
        yield f"<h2>{title} ({next(iter(systems.values())).probes:,} of the probes)</h2>"
        yield _tables(systems, report.k)
    yield "<h2>What the figures mean</h2>"
    yield from _paragraphs(_MEANINGS, "note")


def _changes(report: Report) -> Iterator[str]:
    first, *others = report.systems
    yield f'<h2>Changes from {escape(first)}</h2><div class="charts">'
    for key in ("ndcg", "hit_rate"):
        gaps = {name: report.systems[name].changes[key] for name in others}
        yield charts.changes(f"{wording.ACCURACY[key]}@{report.k}", gaps)
    yield "</div>"


def _over_time(report: Report) -> Iterator[str]:
    name, first = next(iter(report.systems.items()))
    times = [(period.start + period.end) / 2 for period in first.over_time]
    marks = [one.time for one in first.retrainings if one.activated]
    readings: dict[str, Callable[[Period], Estimate]] = {
        f"NDCG@{report.k}": lambda period: period.ndcg,
        f"hit rate@{report.k}": lambda period: period.hit_rate,
        "distinct items shown": lambda period: Estimate(period.items_shown),
        "latency p50, ms": lambda period: Estimate(period.p50_ms),
    }
    yield '<h2>Over time</h2><ul class="legend">'
    for number, system in enumerate(report.systems):
        yield f'<li class="{charts.colour(number)}">{escape(system)}</li>'
    yield '</ul><div class="charts">'
    for title, read in readings.items():
        series = {one: list(map(read, own.over_time)) for one, own in report.systems.items()}
        yield charts.over_time(title, times, series, marks)
    yield "</div>"
    note = (
        f"Each point is about {report.probes // len(times):,} probes. Times are the log's, in UTC. "
        f"The band is the 95% interval of {name}."
    )
    yield from _paragraphs([note + " Dotted rules mark its new models." * bool(marks)], "note")


def _tables(systems: Mapping[str, Figures], k: int) -> str:
    tables = wording.accuracy(systems, k), wording.spread(systems), wording.latency(systems)
    return f'<div class="tables">{"".join(map(_table, tables))}</div>'


def _table(table: wording.Table) -> str:
    header, *rows = table
    head, lines = "".join(f"<th>{title}</th>" for title in header), []
    for name, *cells in rows:
        kind = "change" if name == wording.CHANGE else "system"
        data = "".join(
            f'<td class="significant">{cell}</td>' if cell.endswith("*") else f"<td>{cell}</td>"
            for cell in cells
        )
        lines.append(f'<tr class="{kind}"><th>{escape(name)}</th>{data}</tr>')
    markup = f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(lines)}</tbody></table>"
    return f'<div class="scroll">{markup}</div>'


def _paragraphs(texts: Iterable[str], kind: str = "") -> Iterator[str]:
    return (f'<p class="{kind}">{escape(text)}</p>' for text in texts)
