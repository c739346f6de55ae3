"""What a verdict was about, in a form that can be stored and compared."""
