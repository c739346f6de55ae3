"""Loading user code, and an adapter for each kind of subject."""
