"""Could luck, or a search among many tries, have given this result?"""

from verify.checks.check import Category, Check, Rule
from verify.checks.evidence import NO_RUN, Evidence
from verify.statistics import sharpe

CONFIDENCE = 0.95


def _sound_moments(evidence: Evidence) -> sharpe.Moments | str:
    """The returns' moments, or why they say nothing."""
    if evidence.result is None:
        return NO_RUN
    if evidence.leak:
        return "its returns come from looking ahead"
    return evidence.moments or "its returns are too few or too flat for a Sharpe ratio"


def selection(evidence: Evidence) -> Check:
    rule = Rule("selection", Category.STATISTICS, required=True)
    if isinstance(moments := _sound_moments(evidence), str):
        return rule.skips(moments)
    trials, single = evidence.n_trials or 1, sharpe.probabilistic_sharpe(moments)
    confidence = single**trials
    facts = {"probabilistic_sharpe": single, "n_trials": trials, "confidence": confidence}
    summary = f"The confidence that its true Sharpe ratio is above zero is {_percent(single)}"
    if trials > 1:
        summary += f", or {_percent(confidence)} as the best of {trials:,} trials"
    summary += f"; {CONFIDENCE:.0%} is needed."
    if confidence >= CONFIDENCE:
        return rule.passes(summary, **facts)
    fix = "Test it on more history. Tuning it further only raises the number of trials."
    return rule.fails(summary, fix, **facts)


def deflated_sharpe(evidence: Evidence) -> Check:
    rule = Rule("deflated_sharpe", Category.STATISTICS)
    if isinstance(moments := _sound_moments(evidence), str):
        return rule.skips(moments)
    trials = evidence.n_trials or 1
    deflated = sharpe.deflated_sharpe(moments, trials)
    summary = (
        f"The Deflated Sharpe ratio is {_percent(deflated)}, for {trials:,} "
        f"{'trial' if trials == 1 else 'trials'} taken to vary by sampling noise alone."
    )
    if deflated >= CONFIDENCE:
        return rule.passes(summary, deflated_sharpe=deflated)
    fix = "More history would show whether it beats the luckiest of that many tries."
    return rule.warns(summary, fix, deflated_sharpe=deflated)


def trial_count(evidence: Evidence) -> Check:
    rule = Rule("trial_count", Category.STATISTICS)
    if evidence.n_trials is None:
        return rule.warns(
            "The number of trials was not declared, so it is taken as one.",
            "Pass n_trials= (--n-trials): every variant that you tried on these bars counts.",
        )
    return rule.passes(f"Trials declared: {evidence.n_trials:,}.", n_trials=evidence.n_trials)


def _percent(probability: float) -> str:
    """Rounded down, so that a near miss never reads as the threshold, nor anything as certain."""
    return f"{min(int(probability * 1000), 999) / 10:.1f}%"
