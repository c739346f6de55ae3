"""`probation guard-status`, `guard-kill`, `guard-reset` and `guard-log`."""

import json
from pathlib import Path
from typing import Annotated, Any

from click.exceptions import Exit

from backtester import GuardState
from backtester.core.options import Option
from backtester.risk.monitor import BY_HAND
from verify.cli.console import FINDING, show, show_json, show_lines, working
from verify.cli.options import Json
from verify.report.terminal import text

StateFile = Annotated[Path, Option(help="The file that the guard was given as its state.")]


def guard_status(state: StateFile, as_json: Json = False) -> None:
    """Show a guard's kill switch, counters and last reading. Exit 1 if the switch is on."""
    with working(as_json):
        status = GuardState(state).status()
    if as_json:
        show_json(status)
    else:
        show(*map(text, _lines(status)), wrap=False)
    if status["kill_switch"]:
        raise Exit(FINDING)


def guard_kill(
    state: StateFile, reason: Annotated[str, Option(help="The reason, for the log.")] = BY_HAND
) -> None:
    """Trip a guard's kill switch, so that only exits pass. It works while the guard runs."""
    with working():
        GuardState(state).kill(reason)
    show(text("The kill switch is on. Only orders that reduce a position pass."))


def guard_reset(
    state: StateFile,
    forget_approvals: Annotated[
        bool,
        Option(
            help="Also stop counting the orders that await approval. Use it once you have "
            "declined them."
        ),
    ] = False,
) -> None:
    """Clear a guard's kill switch, and replace a state that is lost or damaged."""
    with working():
        GuardState(state).reset(forget_approvals=forget_approvals)
    show(text("The kill switch is off. A limit that was passed now counts from the last equity."))


def guard_log(
    state: StateFile,
    after: Annotated[int, Option(help="Print only the entries whose id is above this.")] = 0,
) -> None:
    """Print a guard's readings and decisions, as one JSON object a line."""
    with working():
        lines = [json.dumps(entry) for entry in GuardState(state).log(after)]
    show_lines(lines)


def _lines(status: dict[str, Any]) -> list[str]:
    reason, positions = status["kill_switch"], status["positions"].items()
    lines = [f"Kill switch: {f'ON, as {reason}' if reason else 'off'}"]
    lines += [f"Last reading: {status['read_at'] or 'none'}"]
    if status["equity"]:
        lines += [
            f"Equity: {status['equity']}, against {status['day_start_equity']} at the day's "
            f"start and {status['peak_equity']} at the peak",
            f"Orders on {status['day']}: {status['orders_today']}",
            f"Positions: {', '.join(f'{size} {symbol}' for symbol, size in positions) or 'none'}",
        ]
    for order in status["pending"]:
        what = "Awaiting approval" if order["awaits_approval"] else "Sent, not yet shown"
        lines += [f"{what}: {order['side']} {order['quantity']} {order['symbol']}"]
    return lines
