"""Hiding which firms and which dates an agent is trading."""

from backtester.agents.masks.boundary import Boundary
from backtester.agents.masks.settings import Masks

__all__ = ["Boundary", "Masks"]
