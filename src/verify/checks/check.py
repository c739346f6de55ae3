"""How a check is defined, what it returns, and the verdict that follows from the checks."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, TypeAlias

from verify.checks.evidence import Evidence


class Category(StrEnum):
    """What a check is about, which decides how much its failure costs.

    A failure in INTEGRITY (the run or its bars), LOOKAHEAD or ECONOMICS (profit after costs)
    gives REJECT. One in STATISTICS (luck and selection) or CLAIMS gives NEEDS_MORE_EVIDENCE.
    """

    INTEGRITY = "integrity"
    LOOKAHEAD = "lookahead"
    ECONOMICS = "economics"
    STATISTICS = "statistics"
    CLAIMS = "claims"


class Status(StrEnum):
    """The outcome of one check: PASS, WARN, FAIL, or SKIP if it could not be made or did not apply.

    Each member equals its lower-case name, so `check.status == "fail"` works.
    """

    PASS = "pass"
    WARN = "warn"
    FAIL = "fail"
    SKIP = "skip"


class Verdict(StrEnum):
    """The overall result of a verification, which is the worst that any of its checks allows.

    From best to worst: PASS; PASS_WITH_WARNINGS; NEEDS_MORE_EVIDENCE, when the edge could be luck,
    a claim is overstated or a required check was skipped; and REJECT, when the strategy is broken,
    looks ahead, loses money or owes its profit to faulty bars. Each member equals its name.
    """

    PASS = "PASS"
    PASS_WITH_WARNINGS = "PASS_WITH_WARNINGS"
    NEEDS_MORE_EVIDENCE = "NEEDS_MORE_EVIDENCE"
    REJECT = "REJECT"

    @property
    def passed(self) -> bool:
        """True for PASS and PASS_WITH_WARNINGS."""
        return self in (Verdict.PASS, Verdict.PASS_WITH_WARNINGS)


DISQUALIFYING = (Category.INTEGRITY, Category.LOOKAHEAD, Category.ECONOMICS)


@dataclass(frozen=True)
class Check:
    """The outcome of one check, as listed in `report.checks`.

    Args:
        id: The check's name, such as "causality". docs/reference/verdicts.md lists them all.
        category: What it is about, which decides whether a failure rejects the strategy.
        status: Whether it passed, warned, failed or was skipped.
        required: Whether skipping it rules out a pass.
        summary: What was found, in a sentence or two.
        fix: What to do about it. Empty if there is nothing to do.
        evidence: The figures behind the summary, by name.

    Example:
        >>> from verify import Category, Check, Status
        >>> loss = Check("net_profit", Category.ECONOMICS, Status.FAIL, True, "It loses 3.0%.")
        >>> print(loss.ceiling)
        REJECT
    """

    id: str
    category: Category
    status: Status
    required: bool
    summary: str
    fix: str = ""
    evidence: Mapping[str, Any] = field(default_factory=dict)

    @property
    def ceiling(self) -> Verdict:
        """The best verdict that this check leaves possible."""
        if self.status is Status.FAIL and self.category in DISQUALIFYING:
            return Verdict.REJECT
        if self.status is Status.FAIL or (self.status is Status.SKIP and self.required):
            return Verdict.NEEDS_MORE_EVIDENCE
        return Verdict.PASS_WITH_WARNINGS if self.status is Status.WARN else Verdict.PASS


def checks_in(certificate: Mapping[str, Any]) -> list[Check]:
    return [
        Check(
            *(c["id"], Category(c["category"]), Status(c["status"]), c["required"], c["summary"]),
            fix=c.get("fix", ""),
            evidence=c.get("evidence", {}),
        )
        for c in certificate["checks"]
    ]


def verdict_of(checks: Iterable[Check]) -> Verdict:
    ceilings = (check.ceiling for check in checks)
    return max(ceilings, key=list(Verdict).index, default=Verdict.NEEDS_MORE_EVIDENCE)


class NotCheckedError(Exception):
    """Raised by a check's helper to skip the check. The message is the reason."""


CheckFunction: TypeAlias = Callable[["CheckKind", Evidence], Check]


@dataclass(frozen=True)
class CheckKind:
    """A check's definition. Call it to run the check; its other methods build the outcomes."""

    function: CheckFunction
    category: Category
    required: bool = False  # skipping it rules out a pass
    failed: str = ""  # the headline's reason when its failure decides the verdict: "it ..."
    skipped: str = ""  # the same, when skipping it does
    agents_only: bool = False

    def __call__(self, evidence: Evidence) -> Check:
        try:
            return self.function(self, evidence)
        except NotCheckedError as reason:
            return self.skips(str(reason))

    @property
    def module(self) -> str:
        return self.function.__module__.rpartition(".")[2]

    def passes(self, summary: str, **evidence: Any) -> Check:
        return self._outcome(Status.PASS, summary, "", evidence)

    def warns(self, summary: str, fix: str, **evidence: Any) -> Check:
        return self._outcome(Status.WARN, summary, fix, evidence)

    def fails(self, summary: str, fix: str, **evidence: Any) -> Check:
        return self._outcome(Status.FAIL, summary, fix, evidence)

    def skips(self, reason: str, fix: str = "", **evidence: Any) -> Check:
        return self._outcome(Status.SKIP, f"Not checked: {reason}.", fix, evidence)

    def _outcome(self, status: Status, summary: str, fix: str, evidence: dict[str, Any]) -> Check:
        name = self.function.__name__
        return Check(name, self.category, status, self.required, summary, fix, evidence)


KINDS: dict[str, CheckKind] = {}  # by id


def check(category: Category, **fields: Any) -> Callable[[CheckFunction], CheckKind]:
    """Register a function as a check, with its name as the id. `fields` are those of CheckKind."""

    def register(function: CheckFunction) -> CheckKind:
        kind = CheckKind(function, category, **fields)
        if KINDS.setdefault(function.__name__, kind) is not kind:
            raise ValueError(f"There is already a check named {function.__name__}. Rename one.")
        return kind

    return register
