"""A run's model calls and tool calls, as the agent saw them. See docs/reference/cassettes.md."""

import codecs
import difflib
import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import pandas as pd

from backtester.agents.tools.spec import Json, strict_json
from backtester.core.errors import UsageError
from backtester.core.paths import FilePath, to_path
from backtester.core.writing import append, write_atomically

FORMAT = "probation/cassette/1"
KINDS = ("tool", "model", "end")
SHOWN_LINES = 40


class CassetteError(UsageError):
    """A cassette cannot be read or written, or the run does not match what it recorded."""


@dataclass(repr=False)
class Cassette:
    """The record of an agent's tool calls and model calls, from which a run can be replayed.

    `Agent(..., cassette=path)` writes one, and `Cassette.load` reads it.
    See docs/reference/cassettes.md.

    Attributes:
        terms: The agent's settings at the time. A replay must use the same ones.
        turns: The calls of each finished turn.
        unfinished: The calls of a last turn that was interrupted.

    Example:
        >>> from backtester import Agent, BpsCommission, Cassette, Engine, FixedBpsSlippage
        >>> from backtester import MarketData
        >>> from backtester.data.synthetic import random_walk
        >>> agent = Agent(lambda tools: tools.get_account(), cassette="run.jsonl")
        >>> costs = {"fees": BpsCommission(1), "slippage": FixedBpsSlippage(5)}
        >>> _ = Engine(MarketData(random_walk(3)), agent, initial_cash=10_000, **costs).run()
        >>> Cassette.load("run.jsonl").turns[0][0]["request"]
        {'name': 'get_account', 'arguments': {}}
    """

    terms: Json
    turns: list[list[Json]] = field(default_factory=list)
    unfinished: list[Json] = field(default_factory=list)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a cassette file. A last line that was cut short, as by a kill, is left out.

        Raises CassetteError if the file is unreadable, damaged or not a cassette.
        """
        file = to_path(path)
        try:
            content = file.read_bytes()
            # A kill may have come in the middle of a character.
            text = codecs.getincrementaldecoder(json.detect_encoding(content))().decode(content)
        except (OSError, ValueError) as error:
            raise CassetteError(f"Cannot read the cassette {file}: {error}.") from None
        records = _records(text, file)
        _, header = next(records, (0, None))
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise CassetteError(
                f"{file} is not a cassette of the kind {FORMAT}. Choose another path, or upgrade "
                "Probation if a later one wrote it."
            )
        cassette = cls(dict(header["terms"]) if isinstance(header.get("terms"), dict) else {})
        for number, call in records:
            if not _is_call(call, len(cassette.turns) + 1):
                raise CassetteError(f"{file} is damaged at line {number}. Delete from there on.")
            _keep(cassette, call)
        return cassette

    def save(self, path: FilePath) -> None:
        """Write the cassette to `path`, replacing any file there."""
        try:
            write_atomically(path, self.to_text())
        except UsageError as error:  # so that it is not taken for the agent's own fault
            raise CassetteError(str(error)) from None

    def to_text(self) -> str:
        """Return the cassette as JSON Lines: a header, then one line per call."""
        return "".join(map(_line, [{"format": FORMAT, "terms": self.terms}, *self._calls()]))

    def to_frame(self) -> pd.DataFrame:
        """Return one row per call: its turn, its kind, and its request and reply as JSON text."""
        rows = [
            (call["turn"], call["kind"], _text(call["request"]), _text(call["reply"]))
            for call in self._calls()
        ]
        return pd.DataFrame(rows, columns=["turn", "kind", "request", "reply"])

    def __repr__(self) -> str:
        return f"<Cassette of {len(self.turns):,} turns>"

    def _calls(self) -> Iterator[Json]:
        return (call for calls in (*self.turns, self.unfinished) for call in calls)


class Recorder:
    """Adds a run's calls to a cassette as they are made, and to its file if it has one."""

    def __init__(self, cassette: Cassette, path: Path | None = None) -> None:
        self.cassette, self._path = cassette, path
        self._is_tidy = False  # whether the file is known to hold exactly this cassette, in UTF-8

    def reopen(self) -> list[Json]:
        """Start recording a new turn.

        Remove and return the calls of an interrupted attempt at it.
        """
        interrupted, self.cassette.unfinished = self.cassette.unfinished, []
        if self._path and (interrupted or not self._is_tidy):
            self.cassette.save(self._path)
        self._is_tidy = True
        return interrupted

    def add(self, kind: str, request: Json, reply: Json) -> None:
        turn = len(self.cassette.turns) + 1
        line = _line({"turn": turn, "kind": kind, "request": request, "reply": reply})
        if self._path:
            try:
                # Only a model's calls cost money to make again.
                append(self._path, line.encode(), durably=kind == "model")
            except OSError as error:
                raise CassetteError(f"Cannot write {self._path}: {error.strerror}.") from None
        _keep(self.cassette, json.loads(line))  # a copy, which the agent cannot edit afterwards

    def digest(self, turns: int) -> str:
        """Return a hash of all that the agent and its model said in the first `turns` turns."""
        said = [
            [call["request"], call["reply"] if call["kind"] == "model" else None]
            for calls in self.cassette.turns[:turns]
            for call in calls
        ]
        return json_sha256(said)


def json_sha256(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def mismatch(what: str, recorded: object, now: object) -> CassetteError:
    lines = difflib.unified_diff(_lines(recorded), _lines(now), "recorded", "now", n=2, lineterm="")
    shown = [line[:200] for line in lines][:SHOWN_LINES]
    advice = "Undo that change, or record afresh in another file."
    return CassetteError("\n".join([f"{what}. {advice}", *shown]))


def _keep(cassette: Cassette, call: Json) -> None:
    cassette.unfinished.append(call)
    if call["kind"] == "end":
        cassette.turns.append(cassette.unfinished)
        cassette.unfinished = []


def _lines(value: object) -> Sequence[str]:
    """Return JSON as lines for a diff. Line breaks within a prompt also start new lines."""
    text = json.dumps(value, indent=1, sort_keys=True, ensure_ascii=False)
    return text.replace("\\n", "\n").splitlines()


def _text(value: Any) -> str:
    # A lone surrogate has no UTF-8, but its JSON escape is the same as Python's.
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()


def _line(record: Json) -> str:
    return _text(record) + "\n"


def _records(text: str, file: Path) -> Iterator[tuple[int, Any]]:
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                yield number, strict_json(line)
        except ValueError:
            if number < len(lines) or number == 1:
                yield number, None


def _is_call(call: Any, turn: int) -> bool:
    return (
        isinstance(call, dict)
        and call.get("turn") == turn
        and call.get("kind") in KINDS
        and all(isinstance(call.get(part), dict) for part in ("request", "reply"))
        and (call["kind"] != "tool" or call["request"].keys() == {"name", "arguments"})
    )
