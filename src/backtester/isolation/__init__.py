"""What both packages need around user code."""
