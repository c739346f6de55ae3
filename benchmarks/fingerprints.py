"""What the two mistakes do on many synthetic markets, and how often a diagnosis is right.

Each market's tables are diagnosed with the fingerprints of every other market, so no table is
judged by a measurement of itself.
"""

import argparse
from itertools import permutations

import pandas as pd

from verify.fingerprints import FILING_SIGNALS, PRICE_SIGNALS, diagnose, run_study, synthetic_market
from verify.fingerprints.validation import centring


def figures(study):
    dating, survivorship = study.shifts["dating"], study.shifts["survivorship"]
    found = {
        "dating: mean shift of filing signals": dating[list(FILING_SIGNALS)].mean(),
        "dating: largest shift of a price signal": dating[list(PRICE_SIGNALS)].abs().max(),
        "survivorship: mean shift": survivorship.mean(),
        "survivorship: shift of amihud_illiquidity": survivorship["amihud_illiquidity"],
        "correlation of the fingerprints": study.validation.correlation,
        "four-way accuracy": study.validation.four_way_accuracy,
    }
    for mistake, gates in study.validation.gates.items():
        found[f"{mistake}: rank correlation"] = study.rank_correlations[mistake]
        found |= {f"{mistake}: {name}": value for name, value in vars(gates).items()}
        found |= {f"{mistake}: passes {name}": float(ok) for name, ok in gates.passed.items()}
    for run, result in study.portfolios.items():
        owed = result.metrics.cagr - study.portfolios["correct"].metrics.cagr
        found[f"{run}: CAGR, %"] = 100 * result.metrics.cagr
        found[f"{run}: CAGR owed to the mistake, %"] = 100 * owed
    return found


def calls(measured, reported):
    """The diagnosis of each run's table, and what the protocol's halfway rule says of it."""
    shifts = centring(measured.t.index) @ measured.shifts.to_numpy()
    for run, table in reported.t.items():
        scores = table.to_numpy() @ shifts / (shifts**2).sum(axis=0)
        strength = diagnose(table, measured, universe="synthetic").strength
        yield run, strength, *(scores > 0.5)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--markets", type=int, default=20, help="seeds 0, 1, ...")
    parser.add_argument("--portfolios", type=int, default=3, help="how many of them are traded")
    flags = parser.parse_args()
    rows, prints = [], []
    for seed in range(flags.markets):
        study = run_study(synthetic_market(seed=seed), portfolio=seed < flags.portfolios, seed=seed)
        rows.append(figures(study))
        prints.append(study.fingerprints)
    print(pd.DataFrame(rows).agg(["mean", "min", "max"]).T.sort_index().round(3).to_string())
    made = pd.DataFrame(
        [call for pair in permutations(prints, 2) for call in calls(*pair)],
        columns=["table", "strength", "called misdated", "called survivors"],
    )
    print(f"\n{pd.crosstab(made['table'], made['strength'])}\n")
    print(made.drop(columns="strength").groupby("table").mean().round(3))


if __name__ == "__main__":
    main()
