"""The results of experiments, as a person reads them."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING

import msgspec

from tidefeed.cli.common import notices, print_table, printable, results

if TYPE_CHECKING:
    from tidefeed.experiments.comparisons import Change
    from tidefeed.experiments.estimators import Evaluation
    from tidefeed.experiments.kernel_fit import KernelFit
    from tidefeed.experiments.off_policy import Verdict
    from tidefeed.experiments.readouts import Readout, Report
    from tidefeed.intervals import Estimate

SHOWN_PRODUCERS = 20


def print_report(report: "Report") -> None:
    if not report.experiments:
        results.print("The log holds no slate that was part of an experiment.")
        return
    for readout in report.experiments:
        _print_readout(readout)
    results.print(
        "Intervals are 95%. A change marked * is significant, for one look at one figure."
    )


def _print_readout(readout: "Readout") -> None:
    first, last = (
        f"{datetime.fromtimestamp(at, UTC):%F %R}" for at in (readout.first, readout.last)
    )
    results.print(
        f"{printable(readout.name)}: by {readout.by}, {first} to {last} UTC", style="bold"
    )
    arms = (f"{arm.name} {arm.units:,} (share {arm.share:g})" for arm in readout.variants)
    results.print(printable(f"{readout.by.capitalize()}s: {', '.join(arms)}"))
    check = readout.sample_ratio
    verdict = "MISMATCH, so do not trust what follows" if check.mismatch else "as planned"
    results.print(f"Sample ratio: {verdict} (p = {check.p_value:.2g})")
    if readout.switched:
        results.print(
            f"{readout.switched:,} changed variant at a login, and count under their first."
        )
    if readout.leaks:
        results.print(
            "One variant has taken exposure from the other, which a full launch could not do. "
            "Unless that is chance, the models have learned from the split, and the changes "
            "below are overstated."
        )
    control, *others = readout.variants
    for arm in (arm for arm in others if arm.changes):
        rows = [
            (
                name.replace("_", " "),
                *(_figure(one.metrics[name].mean) for one in (control, arm)),
                *_cells(change),
            )
            for name, change in arm.changes.items()
        ]
        if arm.incremental_purchases:
            rows.append(("incremental purchases", "", "", *_cells(arm.incremental_purchases)))
        results.print()
        print_table(("", control.name, printable(arm.name), "change", "lift"), rows)
    if readout.producers:
        results.print()
        header = (
            "producer",
            "variant",
            "exposures",
            "clicks",
            "purchases",
            "if all control",
            "if all treated",
        )
        print_table(header, map(msgspec.structs.astuple, readout.producers[:SHOWN_PRODUCERS]))
        if (more := len(readout.producers) - SHOWN_PRODUCERS) > 0:
            results.print(f"and {more:,} more, which --json lists")
    results.print()


def _cells(change: "Change") -> tuple[str, str]:
    lift = "" if change.lift is None else f"{change.lift:+.1%}"
    return _within(
        change.difference, change.low, change.high, "+"
    ), lift + " *" * change.significant


def _within(mean: float, low: float | None, high: float | None, sign: str = "") -> str:
    return "{} ({} to {})".format(*(_figure(one, sign) for one in (mean, low, high)))


def _figure(number: float | None, sign: str = "") -> str:
    if number is None:
        return "?"
    return f"{number:{sign}.3g}" if abs(number) < 100 else f"{number:{sign},.0f}"


def _interval(estimate: "Estimate", sign: str = "") -> str:
    return _within(estimate.mean, estimate.low, estimate.high, sign)


def print_evaluation(evaluation: "Evaluation", reward: str) -> None:
    results.print(
        f"{evaluation.slates:,} slates, with an effective sample size of "
        f"{evaluation.effective_slates:,.0f}. Intervals are 95%."
    )
    rows = [["as logged", _interval(evaluation.logged)]]
    for name, value in evaluation.values.items():
        rows.append([name.replace("_", " ").replace("pi", "PI"), _interval(value)])
        if change := evaluation.changes.get(name):
            rows[-1].append(_interval(change, "+") + " *" * change.is_significant)
    change_column = ["change from the logged config"] * bool(evaluation.changes)
    print_table(["estimator", f"{reward} per slate", *change_column], rows)


def print_verdict(verdict: "Verdict", reward: str) -> None:
    print_evaluation(verdict.evaluation, reward)
    results.print(
        f"This is the new config choosing within each slot's pool, which changes "
        f"{verdict.changed_slots:.1%} of the slots. Of its own items for them, "
        f"{verdict.in_a_pool:.0%} were in a pool, and {verdict.in_the_same_slot:.0%} in that "
        "of the same slot."
    )
    _print_caveats(verdict.caveats)


def _print_caveats(caveats: list[str]) -> None:
    for caveat in caveats:
        notices.print(f"Note: {caveat}.")


def _range(estimate: "Estimate", most: float) -> str:
    ends = (
        None if end is None else min(max(end, 0), most) for end in (estimate.low, estimate.high)
    )
    return " to ".join(map(_figure, ends))


def print_kernel(found: "KernelFit", placement: str | None) -> None:
    """What goes to stdout is TOML."""
    lines = [
        f"# From {found.slates:,} slates, {found.slates_with_two_clicks:,} with several clicks.",
        f"# Log-likelihood over independent clicks: {found.gain:+.1f} (p = {found.p_value:.2g})",
    ]
    if found.diversity is None:
        lines.append("# That is no evidence that like items take clicks from each other.")
        lines.append("# Keep your settings, or compare others in an A/B test.")
    else:
        within = f"placements.{msgspec.json.encode(placement).decode()}." if placement else ""
        lines += [
            f"[{within}diversity]",
            'kernel = "rbf"',
            f"alpha = {found.diversity.alpha}  # 95%: {_range(found.alpha, 1)}",
            f"sigma = {found.diversity.sigma}  # 95%: {_range(found.sigma, 100)}",
            f"temperature = {found.diversity.temperature}",
            f"window = {found.diversity.window}",
        ]
    results.print("\n".join(map(printable, lines)), soft_wrap=True)
    _print_caveats(found.caveats)
