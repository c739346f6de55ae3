"""The MCP verifier's tools, called directly."""

import json
from dataclasses import replace

from backtester.data.synthetic import random_walk
from verify.cli.mcp import OwnerFlags
from verify.cli.options import ModelFlags, Prices
from verify.mcp.verifier import Verifier

TREND = "def signal(df, n=5):\n    return df['close'] > df['close'].shift(n)\n"
NOISE = random_walk(120, seed=3)
MODELS = ModelFlags("1", "1", limits={"max_gross_exposure": 2, "max_drawdown": 0.9})


class Desk:
    """An owner's folder and an agent's. Each `Desk` on the same folder is a restart."""

    def __init__(
        self, folder, bars=NOISE, sandbox=False, holdout="40", models=MODELS, more=None, **flags
    ):
        self.root, self.prices, self.journal = (folder / n for n in ("agent", "p.csv", "t.db"))
        self.root.mkdir(exist_ok=True, parents=True)
        bars.to_csv(self.prices, index=False)
        options = {"timeout": 60, "max_calls": 10, "journal": self.journal}
        options |= ({"holdout": holdout} if holdout else {}) | (more or {})
        owner = OwnerFlags(self.root, sandbox=sandbox, **flags)
        terms = owner.terms(models, Prices(self.prices), options)
        if not sandbox:
            probing = replace(terms.whole.probing, timeout=None)
            terms = replace(terms, whole=replace(terms.whole, probing=probing))
        self.verifier = Verifier(terms, folder)

    def __call__(self, tool, code=None, **arguments):
        if code is not None:
            (self.root / "s.py").write_text(code)
            arguments["strategy"] = "s.py"
        return json.loads(json.dumps(self.verifier.answer(tool, arguments), allow_nan=False))
