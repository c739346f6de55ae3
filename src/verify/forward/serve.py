"""Serve a probation: record the certified code's decisions on new bars, and score them."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, Unpack

import pandas as pd

from backtester import Agent, MarketData, UsageError
from backtester.agents.session import ExternalAgent
from backtester.core.options import lists_options
from backtester.core.paths import FilePath
from backtester.core.times import DAY, TimeLike, format_nanos, to_timestamp
from backtester.data.market import DataLike
from backtester.isolation.lock import process_lock
from verify.assumptions.vouching import SPREAD, Vouched
from verify.certificates.certificate import SCHEMA, CertificateLike
from verify.certificates.record import opened, status_of
from verify.certificates.register import default_record, registering
from verify.certificates.signing import Key, load_key
from verify.forward.asking import Answers, Question, ask_agent, ask_code, certified_agent
from verify.forward.bars import RecordedBars, require_stated_splits
from verify.forward.certified import Certified, check_of, intact
from verify.forward.decisions import Timed
from verify.forward.hours import spans
from verify.forward.inputs import other_inputs
from verify.forward.report import ForwardReport
from verify.forward.scoring import score
from verify.gate.conditions import Document
from verify.gate.probation import unproven
from verify.verification.recheck import RecheckOptions


def machine_time() -> datetime:
    return datetime.now(UTC)


@process_lock
@lists_options
def verify_forward(
    certificate: CertificateLike,
    strategy: object,
    data: DataLike,
    *,
    record: FilePath | None = None,
    sign: Key | None = None,
    hours: str | None = None,
    now: TimeLike | None = None,
    real_jumps: bool = False,
    params: Mapping[str, Any] | None = None,
    **options: Unpack[RecheckOptions],
) -> ForwardReport:
    """Record the certified code's decisions on bars that came after its certificate, and test them.

    Run it after each close. A second run on the same bars records nothing.
    See docs/guides/probation.md.

    Args:
        certificate: A Certificate, its file, or a folder written by `report.save`.
        strategy: The code or the Agent, as it was given to be verified.
        data: The latest bars, with the earlier ones as warm-up. A file is read with the options
            that the certificate records.
        record: The file that keeps the decisions. By default it is the certificate's own, in
            ~/.probation/forward. Each probation that you begin, in any file, counts as a trial.
        sign: A private key from `keygen`, with which to sign every entry.
        hours: For daily bars, the session, such as "09:30-16:00 America/New_York". By default a
            bar opens at midnight UTC and has closed by 21:00. The first run fixes it.
        now: The time to use in place of the machine's, in UTC unless it has a zone. This makes
            the record a rehearsal, which is no trial, and which the gate refuses.
        real_jumps: Record a new bar that looks like an unstated split, which is otherwise refused.
        params: Needed only if the certified ones are not Python literals.
        **options: Where the code runs; the latest `tables` and `actions`; a cost model of your own;
            and options of `MarketData.from_csv`, which override the recorded ones.
            {options}

    Returns:
        A ForwardReport, whose status is "serving", "cleared" or "failed".

    Raises:
        UsageError: The code, the settings or the market are not those certified, the code stops
            with an error, or the record was changed. Nothing is then recorded.

    Example:
        >>> from backtester import BpsCommission, FixedBpsSlippage
        >>> from backtester.data.synthetic import random_walk
        >>> from verify import verify_forward, verify_strategy
        >>> costs = {"fees": BpsCommission(1), "slippage": FixedBpsSlippage(5)}
        >>> def trend(df):
        ...     return df["close"] > df["close"].shift(5)
        >>> report = verify_strategy(trend, random_walk(40), **costs, n_trials=1, max_calls=10)
        >>> verify_forward(report.certificate, trend, random_walk(40), now="2015-03-01").status
        'serving'
    """
    document = intact(certificate)
    if document["schema"] != SCHEMA:
        raise UsageError("The certificate is of version 1. Verify the strategy again.")
    if sign is not None:
        load_key(sign, "private")
    given = None if now is None else to_timestamp(now, "now")

    def clock() -> pd.Timestamp:
        time = pd.Timestamp(machine_time()) if given is None else given
        return time.tz_convert(UTC) if time.tz else time.tz_localize(UTC)

    certified = Certified.on(document, strategy, data, options)
    is_rehearsal = given is not None
    record = default_record(document, is_rehearsal) if record is None else record
    ask, is_blind = _asker(certified, strategy, params, record)
    with opened(record, write=True) as file, contextlib.ExitStack() as stack:
        file.require_extendable(sign, is_rehearsal)
        entries, notes = file.entries(document), []
        if entries:
            if hours not in (None, began := entries[0]["hours"]):
                raise UsageError(
                    f"The probation began with hours={began!r}, which cannot be changed."
                )
            hours, trial = began, entries[0]["trial"]
        else:
            trial, before = len(file.certificates) + 1, list[str]()
            if not is_rehearsal:
                trial, before = stack.enter_context(registering(document, file))
            notes.append(f"The probation begins, in {file.path}.")
            notes += [f"It began before in {path}. This is another trial." for path in before[-1:]]
        entry = None
        if not (entries and entries[-1]["score"]["failure"]):
            day = _NewEntry(certified, entries, hours, clock)
            entry = day.write(ask, is_blind, trial, real_jumps)
            notes += day.notes
        if entry:
            entries.append({"rehearsal": is_rehearsal, **entry})
            file.append(document, entries[-1], sign)
    return ForwardReport.of(document, file, entries, bool(entry), notes)


def _asker(
    certified: Certified, strategy: object, params: Mapping[str, Any] | None, record: FilePath
) -> tuple[Callable[[Question], Answers], bool]:
    """Return what asks the code, and whether its late answers are the ones it would have given.

    That needs code that was shown to be causal and repeatable, on the symbols and tables that it
    was certified on. A model or another program could be asked again until its answers suit.
    """
    document = certified.document
    checks = (check_of(document, id)["status"] for id in ("causality", "determinism"))
    is_blind = all(status in ("pass", "warn") for status in checks)
    is_blind &= set(certified.data.symbols) <= set(document["about"]["symbols"])
    is_blind &= set(certified.settings.tables) <= set(
        document["inputs"]["settings"].get("tables", ())
    )
    if "agent" not in document["inputs"]:
        return partial(ask_code, certified.subject(strategy, params)), is_blind
    agent: Agent = certified_agent(strategy, certified, record)
    is_draw = agent.model or agent.endpoints or isinstance(agent.decide, ExternalAgent)
    return partial(ask_agent, agent), is_blind and not is_draw


class _NewEntry:
    """One run's addition to a probation's entries."""

    def __init__(
        self,
        certified: Certified,
        entries: Sequence[Document],
        hours: str | None,
        clock: Callable[[], pd.Timestamp],
    ) -> None:
        self._entries, self._hours, self._clock = entries, hours, clock
        self._document = certified.document
        self.notes: list[str] = []
        if entries and clock() < pd.Timestamp(entries[-1]["at"]):
            raise UsageError(
                f"It is {clock()}, but the record was last written at {entries[-1]['at']}. Check "
                "the clock."
            )
        if not entries:
            certified.require_same_market()
        self._certified = replace(certified, data=self._closed(certified.data))

    def _closed(self, data: MarketData) -> MarketData:
        """Return the bars without any that may still be forming."""
        now, (opens, closes) = self._clock(), spans(data, self._hours)
        count = int(closes.searchsorted(now.value, "right"))
        if not count or opens[-1] > now.value + DAY:
            raise UsageError(f"{data} has bars from the future: it is {now}. Check their dates.")
        if count < len(closes):
            remedy = "hours= (--hours)" if data.is_daily else "timezone= and stamps="
            self.notes.append(
                f"The bar of {format_nanos(int(data.timeline[count]), data.zone)} may still be "
                f"forming, and was left for a later run. If it has closed, say so with {remedy}."
            )
        return data.until(int(data.timeline[count - 1]))

    def write(
        self, ask: Callable[[Question], Answers], is_blind: bool, trial: int, real_jumps: bool
    ) -> dict[str, Any] | None:
        """Return the entry, or None if the bars hold nothing that is not recorded."""
        certified, entries, before = self._certified, self._entries, RecordedBars(self._entries)
        news = before.update(certified.data, certified.settings)
        news["hashes"], revised = other_inputs(entries, certified.data, certified.settings)
        news["revisions"] += revised
        if not (news["bars"] or news["revisions"]):
            return None
        recorded = RecordedBars([*entries, news])
        books = recorded.table(certified.data)
        opens, times = spans(books, self._hours).opens, books.timeline
        issued = pd.Timestamp(self._document["about"]["issued"]).value
        served = times[(times > certified.last_certified) & (opens >= issued)].tolist()
        first = len(times) - len(served)
        start = books.index[first] if served else books.index[-1] + pd.Timedelta(1)
        settings = replace(recorded.settings(certified.settings, books), start=start, warmup=0)
        new = [time for time in served if before.last is None or time > before.last]
        if not real_jumps:
            require_stated_splits(books, settings, new)
        # Only on the last bar can an answer that is not trusted still be in time.
        asked, answers = new if is_blind else new[-1:], Answers([], False)
        if asked:
            certified.require_history(asked[0])
            earlier = Timed.of(entries, books, opens, trusting=True)
            answers = ask(Question(certified, recorded, settings, earlier, asked))
        entry: dict[str, Any] = {
            "at": self._clock().isoformat(),  # read once the code has answered
            "trial": trial,
            "hours": self._hours,
            "blind": is_blind and not answers.reached_outside,
            "decisions": [
                {"bar": format_nanos(d["time"], books.zone), **d} for d in answers.decisions
            ],
            "missed": (entries[-1]["missed"] if entries else 0) + len(new) - len(asked),
            **news,
        }
        began = pd.Timestamp([*entries, entry][0]["at"]).value
        seen = int((opens[first + 1 :] <= began).sum())

        def scored(timed: Timed, vouched: Vouched) -> dict[str, Any]:
            return score(self._document, timed, settings, vouched, seen)

        timed = partial(Timed.of, [*entries, entry], books, opens)
        vouched, trusted = Vouched.of(self._document["inputs"]["vouch"]), timed(True)
        entry |= {"score": scored(trusted, vouched), "late": trusted.late}
        entry |= {"lifts": [], "lifting_score": None}
        if status_of(entry["score"], trial) == "cleared":
            for lifts, still_vouched in _liftable(self._document, vouched):
                if status_of(strict := scored(timed(False), still_vouched), trial) == "cleared":
                    return entry | {"lifts": lifts, "lifting_score": strict}
        return entry


def _liftable(document: Document, vouched: Vouched) -> Iterator[tuple[list[str], Vouched]]:
    """Yield what timely decisions may lift, the most first, and what is then still vouched for.

    Timing says nothing of the spread, so that is lifted only if the bars' own is paid.
    """
    kinds = unproven(document)
    if SPREAD in kinds:
        yield kinds, Vouched()
    if timeless := [kind for kind in kinds if kind != SPREAD]:
        yield timeless, vouched
