"""An unchanged agent program under bubblewrap. See docs/guides/sandbox.md."""
