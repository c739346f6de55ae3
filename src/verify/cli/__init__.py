"""The `probation` command. Exit 0: passes. Exit 1: a finding. Exit 2: could not judge."""

import sys
from typing import TYPE_CHECKING

from backtester.isolation.spare import keep_spare
from backtester.lazy import on_first_use

if TYPE_CHECKING:
    from verify.cli.commands import app
else:
    __getattr__, __dir__ = on_first_use(__name__)

__all__ = ["app", "main"]


def main() -> None:
    if sys.argv[1:2] in (["verify"], ["run"]):
        keep_spare(["verify.subjects.strategies"])
    from verify.cli.commands import app

    app(prog_name="probation")
