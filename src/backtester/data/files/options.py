"""The reader's options, for what a table leaves ambiguous."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Literal, Self, TypedDict
from zoneinfo import ZoneInfo

from backtester.core.options import Option
from backtester.data.bar_table import FIELDS
from backtester.data.errors import DataError

ACTION_ROLES = ("split", "dividend", "gain")  # the last is a distribution of capital gains
ROLES = ("date", "time", "symbol", *FIELDS, "adj_close", *ACTION_ROLES)
EVERY_COLUMN = "*"  # as the header of the close, in a wide table of closes
DUPLICATES_OPTION = 'duplicates="first" or duplicates="last" (--duplicates)'


class ReadKeywords(TypedDict, total=False):
    symbol: Annotated[str | None, Option(help="The symbol of a file that has no symbol column.")]
    columns: Annotated[
        Mapping[str, str | int] | None,
        Option(
            "--column",
            help="Which column has a role, by its header or number, as in close=Last.",
            metavar="ROLE=HEADER",
            takes=dict[str, str],
        ),
    ]
    dayfirst: Annotated[
        bool | None, Option("--dayfirst/--monthfirst", help="How to read 01/02/2024.")
    ]
    date_format: Annotated[str | None, Option(help="The dates' strptime format, such as %y%m%d.")]
    decimal: Annotated[str | None, Option(help="The decimal mark: . or ,")]
    encoding: Annotated[str | None, Option(help="The text file's encoding, such as cp1252.")]
    timezone: Annotated[str | None, Option(help="The market's time zone, such as Asia/Tokyo.")]
    stamps: Annotated[
        Literal["open", "close"] | None,
        Option(help="Whether an intraday bar's time is that of its open or its close."),
    ]
    adjust: Annotated[bool, Option(help="Scale prices to the adjusted close.")]
    negative_prices: Annotated[bool, Option(help="Allow prices at or below zero, for futures.")]
    duplicates: Annotated[
        Literal["first", "last"] | None,
        Option(help="Which of two different bars for one time to keep: first or last."),
    ]


@dataclass(frozen=True)
class ReadOptions:
    symbol: str | None = None
    columns: Mapping[str, str | int] | None = None
    dayfirst: bool | None = None
    date_format: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    timezone: str | None = None
    stamps: Literal["open", "close"] | None = None
    adjust: bool = False
    duplicates: Literal["first", "last"] | None = None
    negative_prices: bool = False

    @classmethod
    def of(cls, keywords: ReadKeywords) -> Self:
        names = [field.name for field in fields(cls)]
        if unknown := [name for name in keywords if name not in names]:
            raise DataError(
                f"There is no option {unknown[0]}=. There are: {', '.join(names)}, keep_headers."
            )
        return cls(**keywords)

    def __post_init__(self) -> None:
        for name in ("symbol", "date_format", "encoding"):
            text = getattr(self, name)
            self._require(name, text is None or (isinstance(text, str) and bool(text)), "text")
        self._require("dayfirst", self.dayfirst in (None, True, False), "True or False")
        self._require("adjust", self.adjust in (True, False), "True or False")
        self._require("negative_prices", self.negative_prices in (True, False), "True or False")
        self._require("decimal", self.decimal in (None, ".", ","), '"." or ","')
        self._require("stamps", self.stamps in (None, "open", "close"), '"open" or "close"')
        self._require("duplicates", self.duplicates in (None, "first", "last"), '"first" or "last"')
        columns = {} if self.columns is None else self.columns
        self._require(
            "columns",
            isinstance(columns, Mapping) and all(role in ROLES for role in columns),
            f"a mapping from some of {', '.join(ROLES)} to headers",
        )
        try:
            _ = self.zone
        except (KeyError, ValueError, OSError):
            self._require("timezone", False, 'a zone such as "America/New_York" or "UTC"')
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            self._require("encoding", False, 'an encoding such as "cp1252"')

    @property
    def zone(self) -> ZoneInfo | None:
        return None if self.timezone is None else ZoneInfo(str(self.timezone))

    def _require(self, name: str, holds: bool, wanted: str) -> None:
        if not holds:
            flag = "--column" if name == "columns" else f"--{name.replace('_', '-')}"
            raise DataError(f"{name} ({flag}) must be {wanted}, not {getattr(self, name)!r}.")


def how_to_name(role: str) -> str:
    return f'columns={{"{role}": "HEADER"}} (--column {role}=HEADER)'
