"""A target for users' scripts and notebooks, and for the files that they read."""

import contextlib
import json

import pandas as pd

from backtester import MarketData, ProbationError
from backtester.data.synthetic import random_walk
from backtester.settings import Settings
from fuzzing.damage import altered, spoiled
from fuzzing.readers import collector, written
from helpers import FREE
from verify import lint_file
from verify.subjects.adapters.freqtrade.subject import FreqtradeSubject
from verify.subjects.adapters.registry import adapter_for
from verify.subjects.adapters.script import ScriptSubject
from verify.subjects.adapters.whole_file.feed import Feed, Shapes, frames_of
from verify.subjects.loading import FileSource

DATA = MarketData(random_walk(15), symbol="AAA")
SETTINGS = Settings.checked(10_000, **FREE, options={})
LINES = [
    "import pandas as pd\n",
    "from .helpers import scale\n",
    "df = pd.read_csv('prices.csv', index_col=0)  # é\n",
    "df['position'] = (df.Close > df.Close.rolling(20, center=True).mean()).shift(-1)\n",
    "print(f'{(df.position * df.Close.pct_change()).sum():.2f}')\n",
]

TARGETS = {}
target = collector(TARGETS)


def read_without_running(path):
    with contextlib.suppress(ProbationError):
        lint_file(path)
    source = FileSource(str(path), {})
    if adapter_for(source) is ScriptSubject:
        json.dumps(ScriptSubject(source, None, SETTINGS, None).identity())


@target
def script(rng, folder):
    coding = rng.choice(["", "", "utf-8", "latin-1", "utf-16", "rot13", "hex", "idna"])
    content = "".join([f"# coding: {coding}\n" * bool(coding), *LINES]).encode()
    written(folder / "helpers.py", spoiled(rng, content))
    if rng.random() < 0.1:  # as a program might write it
        content += b"x = " + b"1 + " * rng.choice([300, 900, 5_000]) + b"1\n"
    else:
        content = spoiled(rng, content) if rng.random() < 0.7 else content
    read_without_running(written(folder / "mine.py", content))


@target
def notebook(rng, folder):
    sources = [["%matplotlib inline\n", "!pip install x \\\n"], "%%time\n" + "".join(LINES), LINES]
    document = {"cells": [{"cell_type": "code", "source": source} for source in sources]}
    content = json.dumps(altered(rng, document)).encode()
    content = spoiled(rng, content) if rng.random() < 0.3 else content
    read_without_running(written(folder / "mine.ipynb", content))


@target
def hyperopt_results(rng, folder):
    spaces = {"buy": {"rsi": 30, "on": True}, "roi": {"0": 0.1}, "stoploss": {"stoploss": -0.1}}
    content = json.dumps(altered(rng, {"strategy_name": "Mine", "params": spaces})).encode()
    written(folder / "mine.json", spoiled(rng, content) if rng.random() < 0.3 else content)
    source = FileSource(str(written(folder / "mine.py", b"class Mine(IStrategy): ...")), {})
    subject = FreqtradeSubject(source, None, SETTINGS, None)
    json.dumps([subject.identity(), subject.identify()], allow_nan=False)


@target
def missing_price_file(rng, folder):
    """However a script describes a file that is not at hand, it gets every bar of the table."""
    names = rng.sample(["Open", "High", "Low", "Volume", "Open interest"], rng.randrange(6))
    names.insert(rng.randrange(len(names) + 1), "Close")
    choices = {
        "names": [["Date", *names]],
        "header": [0, 1, "infer"],
        "skiprows": [1, 3, [1, 2]],
        "skipfooter": [1],
        "sep": [";", "\t", "|"],
        "decimal": [","],
        "thousands": [".", " "],
        "dayfirst": [True],
        "date_format": ["%d.%m.%Y"],
        "usecols": [["Date", "Close"]],
        "encoding": ["utf-16", "cp1252"],
    }
    options = {name: rng.choice(each) for name, each in choices.items() if rng.random() < 0.3}
    feed = Feed(frames_of(DATA), Shapes(), ["Date", "Close"])
    read = next(read for _, name, read in feed.patches(lambda path: False) if name == "read_csv")
    closes = read("gone.csv", index_col="Date", parse_dates=True, **options)["Close"]
    pd.testing.assert_series_equal(
        closes, DATA.bars("AAA")["close"], check_names=False, check_index_type=False
    )
