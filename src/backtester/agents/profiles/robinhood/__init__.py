"""The equity tools of Robinhood's Trading MCP server. See docs/broker-profiles.md."""

from backtester.agents.profiles.robinhood.catalogue import INVALID_PARAMS, PROFILE
from backtester.agents.profiles.robinhood.orders import FINAL_STATES, OPEN_STATES, terms

__all__ = ["FINAL_STATES", "INVALID_PARAMS", "OPEN_STATES", "PROFILE", "terms"]
