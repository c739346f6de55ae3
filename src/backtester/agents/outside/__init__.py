"""Agents in other processes, which reach their tools over MCP."""
