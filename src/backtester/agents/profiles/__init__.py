"""Other brokers' tools, as translations onto ours. See docs/broker-profiles.md."""
