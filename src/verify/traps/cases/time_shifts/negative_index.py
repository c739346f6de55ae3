"""In a loop, `bar - 5` goes negative at the start and reads from the end of the table."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    close = df.close.tolist()
    return [float(close[bar] > close[max(bar - 5, -len(close))]) for bar in range(len(close))]
