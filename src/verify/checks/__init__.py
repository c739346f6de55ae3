"""The checks. To add one, write a function under `@check(...)` in any module of this folder."""

import pkgutil
from importlib import import_module

from verify.checks.check import KINDS, Check
from verify.checks.evidence import Evidence

# The modules about the code itself, and those about what it earns.
CONDUCT = ("integrity", "lookahead")
PROFIT = ("data_quality", "economics", "costs", "selection", "statistics", "claims")
# These read only the run, so rerunning the code on shuffled markets cannot change their outcome.
OF_THE_RUN = ("data_quality", "economics", "costs", "statistics")
# The order of a report. Any other module follows these, and each keeps the order of its source.
ORDER = (*CONDUCT, "assumptions", *PROFIT, "agents")
MODULES = tuple(dict.fromkeys([*ORDER, *(found.name for found in pkgutil.iter_modules(__path__))]))

for _name in MODULES:
    import_module(f"{__name__}.{_name}")


def run_checks(evidence: Evidence, modules: tuple[str, ...] = MODULES) -> tuple[Check, ...]:
    """Run every check in these modules that applies to the subject."""
    kinds = (kind for module in modules for kind in KINDS.values() if kind.module == module)
    return tuple(kind(evidence) for kind in kinds if evidence.agent or not kind.agents_only)


def after_shuffles(evidence: Evidence, before: tuple[Check, ...]) -> tuple[Check, ...]:
    """Return the checks on evidence that has gained shuffles, rerunning those that may change."""
    kinds = ((KINDS[check.id], check) for check in before)
    return tuple(check if kind.module in OF_THE_RUN else kind(evidence) for kind, check in kinds)
