"""What the prober found, in sentences and as plain facts, for every kind of subject."""

from collections.abc import Iterable
from datetime import tzinfo
from typing import Any

from backtester.core.times import format_nanos, in_zone, to_timestamp
from verify.inspection.held import Held
from verify.probing.explain import ADVICE, Leak
from verify.probing.prober import Findings
from verify.subjects.decisions import SameBar
from verify.subjects.options import ProbeSettings
from verify.subjects.output import format_value


def leak_summary(leak: Leak, zone: tzinfo | None) -> str:
    edit, seen = leak.witness.edit, leak.witness.difference
    bar, cut = format_nanos(seen.time, zone), format_nanos(edit.cut, zone)
    reach = f"at least {leak.horizon:,} bar{'s' * (leak.horizon > 1)} ahead"
    reach = "to the end of the table" if leak.to_the_end else reach
    read = f"{' and '.join(leak.columns) or 'rows'} {reach}"
    parts = [
        f"On {bar}, {seen.channel} is {format_value(seen.first)}. On a table that is the same up "
        f"to {cut} but {edit.description}, it is {format_value(seen.second)}.",
        "It reads only the next bar's date." if leak.cause == "next_date" else f"It reads {read}.",
        ADVICE[leak.cause][0],
        f"The likely line is {leak.where}: {leak.code}" if leak.where else "",
    ]
    if leak.needed_planting:
        parts.insert(2, "That took a planted event: it can leak, though perhaps it did not here.")
    return " ".join(filter(None, parts))


def leak_facts(leak: Leak, zone: tzinfo | None) -> dict[str, Any]:
    edit, seen = leak.witness.edit, leak.witness.difference
    return {
        "bar": format_nanos(seen.time, zone),
        "cut": format_nanos(edit.cut, zone),
        "probe": edit.style,
        "planted": leak.needed_planting,
        "channel": seen.channel,
        "values": [seen.first, seen.second],
        "horizon": leak.horizon,
        "columns": leak.columns,
        "where": leak.where,
        "code": leak.code,
        "cause": leak.cause,
        "reproducer_rows": leak.rows,
    }


def same_bar_finding(seen: SameBar, zone: tzinfo | None) -> tuple[str, str, dict[str, Any]]:
    """Return the summary, the fix and the facts."""
    bar = format_nanos(seen.time, zone)
    summary = (
        f"Its position earns the move of the very bar that decides it. If {bar} closes 10% up, its "
        f"profit counts a position of {format_value(seen.up)} on that bar; if 10% down, "
        f"{format_value(seen.down)}. Nobody knew that close while the bar was moving."
    ) + (f" The likely line is {seen.where}: {seen.code}" if seen.where else "")
    name = seen.factor if seen.factor and len(seen.factor) < 40 else "position"
    name = f"({name})" if " " in name else name
    fix = f"Hold the position from the next bar on: multiply by {name}.shift({seen.bars})."
    if seen.factor is None:
        fix += " In a loop, trade at a price no earlier than the close that decides."
    facts = {"bar": bar, "values": [seen.up, seen.down], "where": seen.where, "code": seen.code}
    return summary, fix, facts | {"cause": "same_bar", "factor": seen.factor, "horizon": seen.bars}


def coverage_summary(findings: Findings) -> str:
    planned = f"{findings.compared.total():,} probes"
    if not findings.every_bar:
        windows = (
            f" {len(findings.on_windows):,} of them ran on a window that starts "
            f"{findings.window:,} bars before the cut, and gave the real decisions there."
        ) * bool(findings.on_windows)
        return (
            f"Nothing moved in {planned}, which removed or rewrote the future.{windows} That is "
            f"evidence, not proof: only {findings.bars_checked:,} of {findings.bars:,} bars were "
            "checked."
        ) + " exhaustive=True (--exhaustive) checks every bar." * (not findings.last_error)
    if rewritten := len(findings.cuts - findings.prefixes):
        return (
            f"Every bar was checked, {rewritten:,} of them only by rewriting the future and not by "
            f"removing it. Nothing moved there or in {planned} aimed at likely leaks. That is "
            "evidence, not proof."
        )
    return (
        f"Every bar was checked: nothing moved on any prefix of the table, nor in {planned} aimed "
        "at likely leaks. For other prices, that is evidence, not proof."
    )


def coverage_facts(findings: Findings) -> dict[str, Any]:
    windows = {"on_windows": len(findings.on_windows), "window": findings.window}
    return {
        "planned": findings.planned,
        "compared": findings.compared.total(),
        "by_probe": dict(sorted(findings.compared.items())),
        "cuts": findings.bars_checked,
        "bars": findings.bars,
        "every_bar": findings.every_bar,
        "swept": findings.swept,
        "found_in_sweep": findings.found_in_sweep,
        "rounding_allowed": findings.rounding,
    } | (windows if findings.on_windows else {})


def unvouched(held: Iterable[Held], options: ProbeSettings, bars: int) -> list[str]:
    """Describe the data and models that the code holds, except those `trained_until` covers."""
    cutoff = options.trained_until

    def vouched(item: Held) -> bool:
        if cutoff is None:
            return False
        if item.last_time is not None:
            return in_zone(to_timestamp(item.last_time, "time"), cutoff.tz) <= cutoff
        # An array much shorter than the table is taken to be a model's coefficients.
        return item.kind == "model" or (item.kind == "array" and item.size < bars / 2)

    files = [] if cutoff is not None else options.model_files
    return [f"{item.name} ({item.description})" for item in held if not vouched(item)] + [
        f"the model file {file.name}" for file in files
    ]
