"""Paragraphs and tables that show themselves in a terminal and a notebook."""

import html
import math
from collections.abc import Iterator

import pandas as pd
from rich.console import Group

from backtester.display import one_line
from verify.report.terminal import figures_table, rendered, text

Part = tuple[str, str] | pd.DataFrame  # words and their style, or a table of text


class Shown:
    def _parts(self) -> Iterator[Part]:
        raise NotImplementedError

    def __rich__(self) -> Group:
        return Group(
            *(
                text(one_line(part[0]), part[1]) if isinstance(part, tuple) else figures_table(part)
                for part in self._parts()
            )
        )

    def __repr__(self) -> str:
        return rendered(self)

    def _repr_html_(self) -> str:
        return "".join(map(_html, self._parts()))


def spell(value: float, spec: str) -> str:
    return format(value, spec) if math.isfinite(value) else "n/a"


def _html(part: Part) -> str:
    if isinstance(part, pd.DataFrame):
        return part.rename_axis(None).to_html(border=0)
    words = html.escape(one_line(part[0]))
    return words and (f"<p><b>{words}</b></p>" if "bold" in part[1] else f"<p>{words}</p>")
