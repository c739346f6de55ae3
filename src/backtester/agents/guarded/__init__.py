"""LiveGuard around an agent's order tools. See docs/reference/broker-profiles.md."""

from backtester.agents.guarded.tools import GuardedTools

__all__ = ["GuardedTools"]
