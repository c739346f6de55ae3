"""Trading agents against history: a simulated broker's tools, masks and cassettes."""
