"""Does any decision depend on later bars?"""

from verify.checks.check import Category, Check, Rule
from verify.checks.evidence import NO_RUN, Evidence
from verify.checks.integrity import PASS_THE_CODE


def causality(evidence: Evidence) -> Check:
    rule = Rule("causality", Category.LOOKAHEAD, required=True)
    findings, crash = evidence.findings, evidence.crash
    if crash and crash.peeked:
        return rule.fails(
            f"It asks for the future. {crash}", "Read only up to data.now.", where=crash.where
        )
    if findings is None:
        return rule.skips(evidence.not_rerun or NO_RUN, PASS_THE_CODE if evidence.not_rerun else "")
    if findings.unrepeatable:
        return rule.skips("its decisions vary from run to run", "Make it deterministic first.")
    if witness := findings.witness:
        difference = witness.difference
        bar, cut = evidence.when(difference.time), evidence.when(witness.probe.cut)
        return rule.fails(
            f"On {bar}, {difference.channel} is {difference.first:.10g}. Keeping every bar up to "
            f"{cut}, but {witness.probe.description}, it is {difference.second:.10g}.",
            "Compute each row from that row and earlier ones. Look for a negative shift, a "
            "centred window, a backward fill, or a statistic of the whole table.",
            bar=bar,
            cut=cut,
            probe=witness.probe.kind,
            channel=difference.channel,
            values=[difference.first, difference.second],
        )
    coverage = {"planned": findings.planned, "compared": findings.compared}
    if not findings.planned:
        return rule.skips("there are too few bars to probe", "Give it more bars.", **coverage)
    if findings.compared < findings.planned / 2:
        return rule.skips(
            f"only {findings.compared} of {findings.planned} probes could run; "
            f"the rest stop with {findings.last_error}",
            "Make it run on shorter tables and on other prices.",
            **coverage,
        )
    return rule.passes(
        f"No decision moved in {findings.compared} probes that removed or rewrote its future. "
        "That is evidence, not proof.",
        **coverage,
    )
