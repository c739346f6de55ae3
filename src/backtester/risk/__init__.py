"""Hard limits. Nothing here knows of the simulator, so a live account can run the same rules."""

from backtester.risk.limits import RiskLimitError, RiskLimits, Shorting

__all__ = ["RiskLimitError", "RiskLimits", "Shorting"]
