"""Let a strategy through, or say every reason why not."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from backtester import (
    CancelEvent,
    Margin,
    MarketData,
    OrderEvent,
    ProbationError,
    RiskLimits,
    Shorting,
    UsageError,
    next_orders,
)
from backtester.core.paths import FilePath
from backtester.core.times import in_zone
from backtester.data.market import DataLike
from backtester.engine import muted
from backtester.isolation.lock import process_lock
from backtester.markets.instruments import Contract
from backtester.strategies.signal import Rebalance
from verify.certificates.certificate import (
    SCHEMA,
    Certificate,
    CertificateLike,
    document_of,
    faults_of,
)
from verify.certificates.signing import Key, load_key
from verify.certificates.terms import (
    ReadingOptions,
    bars_for,
    other_contracts,
    rebuilt,
    rebuilt_instruments,
    rebuilt_models,
)
from verify.gate.adapted import as_adapted, next_strategy
from verify.gate.conditions import Document, Policy, PolicyLike
from verify.gate.probation import unmet
from verify.identity.documents import describe_strategy, trial_key
from verify.identity.hashes import model_digests
from verify.subjects.adapters.strategies import build, unpacked
from verify.subjects.crash import USER_FAULTS, Crash
from verify.subjects.loading import source_of
from verify.subjects.options import existing_files

if TYPE_CHECKING:
    from backtester import GuardedTools

VALUES = ("fractional", "volume_cap", "start", "warmup")
# The terms that may not be changed.
CERTIFIED = ("params", "rebalance", "limits", "shorting", "margin", "rules", "calendar")


class GateError(ProbationError):
    """The gate refuses the strategy.

    Attributes:
        reasons: Every condition that is not met, each with its remedy.
        unreadable: Whether an input of the gate, such as the certificate, could not be read.
    """

    def __init__(self, reasons: Iterable[str], unreadable: bool = False) -> None:
        self.reasons, self.unreadable = list(reasons), unreadable
        items = (reason.replace("\n", "\n  ") for reason in self.reasons)
        super().__init__("\n- ".join(["The gate refuses this strategy:", *items]))


@dataclass(frozen=True)
class Approval:
    """The terms on which a strategy was certified, and on which it should be traded.

    Attributes:
        certificate: The certificate that the gate approved.
        limits: The certified risk limits, for a `LiveGuard`.
        params: The certified parameters.
        rebalance: The certified schedule of a signal.
        shorting: The certified terms for short sales, or None if it has none.
        margin: The certified Margin, or None.
        instruments: The certified contracts, or None. A Perpetual comes without its funding.

    Example:
        >>> from backtester import BpsCommission, FixedBpsSlippage
        >>> from backtester.data.synthetic import planted_trend
        >>> from verify import require_pass, verify_strategy
        >>> costs = {"fees": BpsCommission(1), "slippage": FixedBpsSlippage(5)}
        >>> def trend(df, lookback):
        ...     return df["close"] > df["close"].shift(lookback)
        >>> bars, params = planted_trend(400, memory=5, edge=0.005), {"lookback": 5}
        >>> report = verify_strategy(
        ...     trend, bars, **costs, params=params, n_trials=1, holdout=0.5, max_calls=10
        ... )
        >>> policy = {"min_years": 0.5, "require_limits": False}
        >>> require_pass(report.certificate, trend, policy=policy, params=params).params
        {'lookback': 5}
    """

    certificate: Certificate
    limits: RiskLimits
    params: Mapping[str, Any]
    rebalance: Rebalance
    shorting: Shorting | None
    margin: Margin | None = None
    instruments: Mapping[str, Contract] | None = None

    def next_orders(
        self, strategy: object, data: DataLike, account: object, **options: Any
    ) -> list[OrderEvent | CancelEvent]:
        """Return the certified code's orders at the last close of `data`, on the certified terms.

        Args:
            strategy: The code, as it was given to `require_pass`.
            data: The latest bars. A file is read with the options that the certificate records.
            account: The live account, as `backtester.next_orders` takes it.
            **options: That function's options for what a certificate does not hold, such as
                `tables`, `actions` and `closes_at`; and any reader's options to override.

        Raises:
            GateError: The code or a certified term differs, or there is too little history.
        """
        document = self.certificate.to_dict()
        settings = document["inputs"]["settings"]
        terms = rebuilt_models(settings, options) | {
            n: settings[n] for n in VALUES if n in settings
        }
        terms |= {"params": self.params, "rebalance": self.rebalance}
        terms["calendar"] = settings.get("calendar")
        bars = bars_for(document, data, options)
        options = {
            n: value for n, value in options.items() if n not in ReadingOptions.__annotations__
        }
        if reasons := [
            *same_strategy(document, strategy, self.params),
            *_other_terms(terms, options),
            *too_little_history(document, bars),
        ]:
            raise GateError(reasons)
        source = source_of(strategy, self.params)
        if adapted := as_adapted(document, source):
            given: Any = terms | options | {"params": None, "rebalance": None}
            with muted():
                code, needed = next_strategy(document, adapted, bars, given)
                return next_orders(code, bars, account, **given | needed)
        with muted(), source.fresh() as (code, params):
            rebalance = None if hasattr(code, "on_market_event") else self.rebalance
            final: Any = terms | options | {"params": params, "rebalance": rebalance}
            return next_orders(code, bars, account, **final)

    @process_lock
    def guard(
        self, agent: object, call: Callable[[str, Any], Any], *, state: FilePath, **options: Any
    ) -> "GuardedTools":
        """Return a real broker's tools for the certified agent, held to the certified limits.

        Their `take_turn()` runs the agent once. A command runs in the sandbox, as it was certified.

        Args:
            agent: The Agent, or its Command, as it was given to be verified.
            call: A plain function `call(name, arguments)` that calls one of the broker's tools.
            state: The file in which the guard keeps its state and the agent's memory.
            **options: Further options of `GuardedTools`, such as `account_number`.

        Raises:
            GateError: The agent is not the certified one.
            UsageError: The certificate is not an agent's.
        """
        from backtester import Agent, GuardedTools
        from verify.certificates.commands import as_certified

        document = self.certificate.to_dict()
        if "agent" not in document["inputs"]:
            raise UsageError("This certificate is not an agent's. Use next_orders and a LiveGuard.")
        if _is_sandboxed(document):
            agent = as_certified(document, agent)
        ready = agent if isinstance(agent, Agent) else Agent(agent)  # type: ignore[arg-type]
        if reasons := list(same_strategy(document, ready, {})):
            raise GateError(reasons)
        options = {"symbols": document["about"]["symbols"], "profile": ready.profile, **options}
        return GuardedTools(
            call, self.limits, state=state, agent=ready, shorting=self.shorting, **options
        )


@process_lock
def require_pass(
    certificate: CertificateLike,
    strategy: object,
    public_key: Key | None = None,
    policy: PolicyLike = None,
    *,
    params: Mapping[str, Any] | None = None,
    model_files: Iterable[FilePath] = (),
    record: FilePath | None = None,
) -> Approval:
    """Approve a strategy for live trading, if this very code is certified fit for it.

    docs/guides/gate.md lists the conditions.

    Args:
        certificate: A Certificate, its file, or a folder written by `report.save`.
        strategy: The code that is about to trade, as it was given to be verified.
        public_key: Require a signature by this key: the path of a .pub file, or its text.
        policy: Other thresholds, as a dict or the path of a TOML file.
        params: The parameters that it is about to trade with.
        model_files: The files that the code reads, which must be the certified ones.
        record: The file in which `verify_forward` recorded its probation, if not the default.

    Returns:
        An Approval, with the terms to trade on.

    Raises:
        GateError: A condition is not met, or an input cannot be read. It lists every reason.

    Example:
        >>> from backtester import BpsCommission, FixedBpsSlippage
        >>> from backtester.data.synthetic import random_walk
        >>> from verify import GateError, require_pass, verify_strategy
        >>> costs = {"fees": BpsCommission(1), "slippage": FixedBpsSlippage(5)}
        >>> def trend(df, lookback=5):
        ...     return df["close"] > df["close"].shift(lookback)
        >>> report = verify_strategy(trend, random_walk(40), **costs, n_trials=1, max_calls=10)
        >>> try:
        ...     require_pass(report.certificate, trend)
        ... except GateError as refusal:
        ...     print(refusal.reasons[0])
        The verdict is ...
    """
    given = dict(params or {})
    unreadable: list[str] = []

    def attempt(step: Callable[[], Any]) -> Any:
        """Run a step. If it raises, note the error as a reason to refuse."""
        try:
            return step()
        except ProbationError as error:
            unreadable.append(str(error))
        except USER_FAULTS as error:
            unreadable.append(f"It could not be checked, because of {Crash.of(error)}")
        return None

    document = attempt(partial(document_of, certificate))
    terms = attempt(partial(Policy.of, policy)) or Policy()
    key = None if public_key is None else attempt(partial(load_key, public_key, "public"))
    if document is None:
        raise GateError(unreadable, unreadable=True)
    conditions: list[Iterable[str]] = [
        _signer(document, key),
        same_strategy(document, strategy, given),
        same_models(document, model_files),
        unmet(document, terms, record, key) if document["schema"] == SCHEMA else _outdated(),
    ]
    reasons = attempt(partial(faults_of, document)) or []
    for condition in conditions:  # each is a generator, so its errors are raised as it is listed
        reasons += attempt(partial(list, condition)) or []
    approval = attempt(partial(_approval, document, given))
    if unreadable or reasons:
        raise GateError(unreadable + reasons, unreadable=bool(unreadable))
    assert isinstance(approval, Approval)
    return approval


def _approval(document: Document, params: Mapping[str, Any]) -> Approval:
    settings = document["inputs"]["settings"]
    rebalance = document["inputs"]["strategy"]["rebalance"]
    limits = rebuilt(settings.get("limits"))
    if not isinstance(limits, RiskLimits) and "limits" in settings:
        raise ProbationError("Its limits are of a class of your own. Verify again with RiskLimits.")
    shorting, margin = rebuilt(settings.get("shorting")), rebuilt(settings.get("margin"))
    account = shorting, margin, rebuilt_instruments(settings.get("instruments"))
    return Approval(Certificate(document), limits or RiskLimits(), params, rebalance, *account)


def _outdated() -> Iterator[str]:
    yield (
        "The certificate is of version 1, whose rules could approve noise. Verify the strategy "
        "again, with the same terms."
    )


def _signer(document: Document, key: Any) -> Iterator[str]:
    if key is None:
        return
    if "signature" not in document:
        yield "The certificate is not signed. Save it with sign= (--sign) and the private key."
    elif document["signature"]["public_key"] != key.public_bytes_raw().hex():
        yield "The certificate is signed with another key than the one given."


def _is_sandboxed(document: Document) -> bool:
    return "sandbox" in document["inputs"].get("agent", ())


def same_strategy(document: Document, given: object, params: Mapping[str, Any]) -> Iterator[str]:
    if _is_sandboxed(document):
        from verify.certificates.commands import (
            differences,
        )  # other strategies need no agent's modules

        yield from differences(document, given)
        return
    if document["inputs"].get("agent", {}).get("outside"):
        from verify.certificates.commands import outside_differences

        yield from outside_differences(document, given)
        return
    certified, source = document["inputs"]["strategy"], source_of(given, params)
    is_instance = False
    if adapted := as_adapted(document, source):
        described = adapted.identity()
        if described == certified or set(adapted.identify()) & set(document["keys"]):
            return
    else:
        with muted(), source.fresh() as (code, params):
            # A bare function is traded on the approval's schedule. A Signal brings its own.
            rebalance = None if hasattr(code, "on_market_event") else certified["rebalance"]
            described = describe_strategy(*unpacked(source.name, code, params, rebalance))
            if described == certified:
                return
            built = build(code, params, rebalance)
            if any(trial_key(built, compiled) in document["keys"] for compiled in (False, True)):
                return
            is_instance = built is code
    differs = {name for name in certified if described.get(name) != certified[name]}
    if "code" in differs:
        state = " An instance must be as it was before its first bar." * is_instance
        yield f"{source.name} is not the code that was certified. Verify it again.{state}"
    if "rebalance" in differs:
        yield f"It was certified with rebalance={certified['rebalance']!r}. Use that schedule."
    # An instance has no parameters to compare: they are part of its state.
    comparable = "code" not in differs or (described["params"] and certified["params"])
    if not (comparable and differs - {"code", "rebalance"}):
        return
    if "agent" in document["inputs"]:
        from verify.certificates.commands import other_terms

        yield other_terms(described["params"], certified["params"])
    else:
        yield (
            f"The parameters are {json.dumps(described['params'])}, but those certified are "
            f"{json.dumps(certified['params'])}. Pass them as params= (--param), in the same types."
        )


def same_models(document: Document, files: Iterable[FilePath]) -> Iterator[str]:
    given = model_digests(existing_files(files or ()))
    if given != document["inputs"]["model_files"]:
        yield (
            f"It was certified with model files ({len(document['inputs']['model_files'])}) that "
            "are not the ones given. Pass those very files as model_files= (--model-file)."
        )


def _other_terms(terms: Mapping[str, Any], given: Mapping[str, Any]) -> Iterator[str]:
    for name in CERTIFIED:
        if name in given and name in terms and given[name] != terms[name]:
            yield f"The approval brings the certified {name}. Leave out {name}=."
    if "instruments" in given:
        yield from other_contracts(terms["instruments"], given["instruments"])


def too_little_history(document: Document, data: MarketData) -> Iterator[str]:
    if (needed := document["run"].get("history")) is None:  # as in version 1
        return
    first, has = document["about"]["first"], len(data.timeline)
    if needed["is_whole"] and data.index[0] != in_zone(pd.Timestamp(first), data.zone):
        yield (
            f"Its decisions depend on where its table starts, which was {first}. Give it every "
            f"bar from then on, and none before; these are {data}."
        )
    elif not needed["is_whole"] and has < needed["bars"]:
        yield (
            f"It needs {needed['bars']:,} bars of history to decide as it did in the backtest, and "
            f"these are {has:,}. Fetch more."
        )
