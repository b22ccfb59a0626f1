"""A replay's figures in words and rows of text, for the terminal and the page alike."""

from collections.abc import Iterator, Mapping, Sequence

from tidefeed.intervals import Estimate
from tidefeed.replay.report import Figures, Report

FEW_PROBES, FEW_USERS = 100, 30
ACCURACY = {"hit_rate": "hit rate", "ndcg": "NDCG", "mrr": "MRR"}
SPREAD = {"coverage": "coverage", "novelty": "novelty", "diversity": "diversity", "gini": "Gini"}
NOTHING, CHANGE = "n/a", "  change"
Table = list[list[str]]  # the header comes first


def margin(one: Estimate | None, digits: int = 4) -> str:
    if one is None:
        return NOTHING
    return f"{one.mean:,.{digits}f}" + _half_width(one, digits)


def change(one: Estimate | None, digits: int = 4) -> str:
    if one is None:
        return NOTHING
    return f"{one.mean:+,.{digits}f}" + _half_width(one, digits) + "*" * one.is_significant


def summary(report: Report) -> str:
    delay = f" Feedback was {report.delay:,.10g} s late." if report.delay else ""
    return (
        f"Warmed up on {report.warm_up_events:,} of {report.events:,} events, then tested on "
        f"{report.probes:,} of the rest." + delay
    )


def notes(report: Report) -> Iterator[str]:
    yield f"± gives the 95% interval, clustered by user ({report.users:,} of them)."
    yield f"Changes are from {next(iter(report.systems))}, and * marks a significant one."
    if report.probes < FEW_PROBES or report.users < FEW_USERS:
        yield "So few tests or users cannot tell the systems apart. Replay a longer log."


def verdicts(report: Report) -> Iterator[str]:
    for name, result in report.systems.items():
        if (gap := result.against_baseline) is not None:
            direction = "a significant drop" if gap.mean < 0 else "a significant gain"
            verdict = direction if gap.is_significant else "no significant change"
            yield f"{name} against the baseline: NDCG@{report.k} {change(gap)}, {verdict}."


def segment_titles(report: Report) -> dict[str, str]:
    segments = next(iter(report.systems.values())).segments
    return {name: name.replace("_", " ") for name in segments}


def accuracy(systems: Mapping[str, Figures], k: int) -> Table:
    columns = [(f"{title}@{k}", key, systems) for key, title in ACCURACY.items()]
    return _table("", columns, 4)


def spread(systems: Mapping[str, Figures]) -> Table:
    return _table("", [(title, key, systems) for key, title in SPREAD.items()], 3)


def by_segment(report: Report) -> Table:
    titles = segment_titles(report).items()
    columns = [(title, "ndcg", in_segment(report, name)) for name, title in titles]
    counts = (f"{next(iter(systems.values())).probes:,}" for _, _, systems in columns)
    return [*_table(f"NDCG@{report.k}", columns, 4), ["probes", *counts]]


def latency(systems: Mapping[str, Figures]) -> Table:
    rows = ([name, f"{one.p50_ms:.2f} ms", f"{one.p99_ms:.2f} ms"] for name, one in systems.items())
    return [["latency", "p50", "p99"], *rows]


def in_segment(report: Report, segment: str) -> dict[str, Figures]:
    return {name: result.segments[segment] for name, result in report.systems.items()}


def _table(
    corner: str, columns: Sequence[tuple[str, str, Mapping[str, Figures]]], digits: int
) -> Table:
    """A column is a title, the name of a figure, and where to read it for each system."""
    table = [[corner, *(title for title, _, _ in columns)]]
    for number, name in enumerate(columns[0][2]):
        cells = [(systems[name], key) for _, key, systems in columns]
        table.append([name, *(margin(getattr(one, key), digits) for one, key in cells)])
        if number:
            table.append([CHANGE, *(change(one.changes.get(key), digits) for one, key in cells)])
    return table


def _half_width(one: Estimate, digits: int) -> str:
    return "" if one.high is None else f" ±{one.high - one.mean:,.{digits}f}"
