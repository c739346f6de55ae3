"""How often noise gets through the gate, and how often a real edge does."""

import markets as m
from backtester import BpsCommission
from calibration import TERMS as FREE
from rates import measure
from verify import GateError, require_pass, verify_grid, verify_strategy, walk_forward

# The least that the gate allows. Limits are left out, as they could only refuse more.
TERMS = {**FREE, "fees": BpsCommission(1)}
POLICY = {"require_limits": False}
HOLDOUT = 0.5


def one_rule(rule, bars):
    params = {"fast": 5, "slow": 40}
    return verify_strategy(rule, bars, params=params, n_trials=1, holdout=HOLDOUT, **TERMS)


def best_of(rule, bars):
    return verify_grid(rule, bars, m.SMA_GRID, prior_trials=0, holdout=HOLDOUT, **TERMS)


def walked(rule, bars):
    return walk_forward(rule, bars, m.SMA_GRID, train=840, test=840, prior_trials=0, **TERMS)


ROWS = {
    "Random walk: one rule, half held out": (one_rule, m.walk, m.crossover),
    "Random walk: best of 50, half held out": (best_of, m.walk, m.crossover),
    "Random walk: walk-forward of 50": (walked, m.walk, m.crossover),
    "Drifting walk, long only: walk-forward of 50": (walked, m.drifting, m.long_crossover),
    "Real edge: walk-forward of 50": (walked, m.edge, m.crossover),
}


def outcome(way, market, rule, seed):
    report = way(rule, m.bars(market, seed))
    try:
        require_pass(report.certificate, rule, policy=POLICY, params=report.params)
    except GateError as refusal:
        if refusal.unreadable:
            raise
        return "the other conditions" if report.verdict.passed else "the verdict"
    return "pass"


if __name__ == "__main__":
    measure(__doc__, ROWS, outcome)
