"""Other brokers' tools, as translations onto ours. See docs/reference/broker-profiles.md."""
