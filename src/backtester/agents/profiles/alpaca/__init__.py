"""The stock tools of Alpaca's MCP server. See docs/broker-profiles.md."""

from backtester.agents.profiles.alpaca.catalogue import MOST_ORDERS, PROFILE
from backtester.agents.profiles.alpaca.orders import closing_terms, no_position, repeated_id, terms

__all__ = ["MOST_ORDERS", "PROFILE", "closing_terms", "no_position", "repeated_id", "terms"]
