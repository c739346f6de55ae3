"""Alpaca's stock tools and REST API, over our own tools. See docs/reference/broker-profiles.md."""
