"""Look-ahead in feature functions and backtesting.py strategies, judged column by column."""
