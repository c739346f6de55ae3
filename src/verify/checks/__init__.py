"""Each check is a function from Evidence to a Check. To add one, list it here."""

from verify.checks import accuracy, economics, integrity, lookahead, statistics

CHECKS = (
    integrity.completion,
    integrity.determinism,
    integrity.risk_limits,
    lookahead.causality,
    lookahead.outside_data,
    lookahead.held_data,
    accuracy.accuracy,
    lookahead.last_row,
    lookahead.lint,
    economics.net_profit,
    statistics.selection,
    statistics.deflated_sharpe,
    statistics.trial_count,
)
