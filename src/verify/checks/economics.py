"""Does it make money once costs are paid?"""

from backtester.money import EXACT
from verify.checks.check import Category, Check, Rule
from verify.checks.evidence import NO_RUN, Evidence


def net_profit(evidence: Evidence) -> Check:
    rule = Rule("net_profit", Category.ECONOMICS, required=True)
    if (result := evidence.result) is None:
        return rule.skips(NO_RUN)
    metrics = result.metrics
    if not metrics.trade_count:
        return rule.skips(
            "it never traded",
            "Check its entry rule and its symbols, or give it more bars or more cash.",
        )
    profit = EXACT.subtract(result.portfolio.equity, result.settings.initial_cash)
    facts = {"profit": profit, "costs": metrics.total_costs, "fills": metrics.trade_count}
    outcome = (
        f"{abs(float(profit)):,.2f} ({metrics.total_return:+,.1%}) after "
        f"{float(metrics.total_costs):,.2f} of costs on {metrics.trade_count:,} fills"
    )
    if profit > 0:
        return rule.passes(f"It gains {outcome}.", **facts)
    if result.ruined:
        return rule.fails(f"It is ruined, losing {outcome}.", "Take less risk.", **facts)
    if EXACT.add(profit, metrics.total_costs) > 0:
        fix = "Costs take all that it earns. Trade less often, or look for larger moves."
    else:
        fix = "It loses even before costs, so cheaper trading will not save it."
    return rule.fails(f"It loses {outcome}.", fix, **facts)
