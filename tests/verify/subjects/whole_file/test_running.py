"""A whole file runs on the verifier's table, and changes nothing outside itself."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from backtester import MarketData, UsageError
from backtester.data.synthetic import random_walk
from verify.subjects.adapters.whole_file import StopFile, WholeFileSubject
from verify.subjects.adapters.whole_file.feed import Shapes
from verify.subjects.adapters.whole_file.layout import FileLayout
from verify.subjects.crash import Crash
from verify.subjects.loading import FileSource

DATA = MarketData(random_walk(30), symbol="AAA")
CLOSES = DATA.bars("AAA")["close"].tolist()


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*cells, data=DATA, shapes=None, **options):
        path = tmp_path / ("mine.ipynb" if cells[1:] else "mine.py")
        notebook = {"cells": [{"cell_type": "code", "source": cell} for cell in cells]}
        path.write_text(json.dumps(notebook) if cells[1:] else "import pandas as pd\n" + cells[0])
        subject = WholeFileSubject(FileSource(str(path), {}), None, None, None)
        with replace(subject, shapes=shapes or Shapes()).running(data, **options) as done:
            return done

    return run


@pytest.mark.parametrize(
    "code",
    [
        "x = pd.read_csv('gone.csv', index_col='Date', parse_dates=True)['Close']",
        "x = pd.read_csv('https://example.invalid/p.csv?raw=1', sep=';')['close']",
        "x = pd.read_csv(r'C:\\data\\p.csv', usecols=['timestamp', 'Adj Close'])['Adj Close']",
        "x = pd.read_csv('closes.csv', index_col=0)['AAA']",
        "x = pd.read_csv('gone.csv', names=['Date', 'Close', 'Open', 'oi'])['Close']",
        "x = pd.read_csv('gone.csv', names=['day', 'time', 'c'], header=0)['c']",
        "x = pd.read_csv('gone.csv', names=['when', 'px'], skiprows=1)['px']",
        "x = pd.read_csv('gone.csv', names=['open', 'close']).close",
        "x = pd.read_csv('gone.csv', names=['date', 'AAA'], usecols=[0, 5]).AAA",
        "x = pd.read_csv('gone.csv', header=None)[4]",
        "x = pd.read_csv('gone.csv', skiprows=2, header=1, skipfooter=3, engine='python').Close",
        "x = pd.read_csv('gone.csv', sep=';', decimal=',', thousands='.').Close",
        "x = pd.read_parquet('p.parquet').Close",
        "x = pd.read_excel('p.xlsx').set_index('Date').Close",
        "book = pd.ExcelFile('p.xlsx')\nx = book.parse(book.sheet_names[0]).Close",
        "with pd.ExcelFile('p.xlsx') as book:\n    x = pd.read_excel(book, 'Daily').Close",
        "(sheet,) = pd.read_excel('p.xlsx', sheet_name=None).values()\nx = sheet.Close",
        "import yfinance as yf\nx = yf.download('SPY', start='2001-01-01')['Adj Close']",
        "import yfinance as yf\nx = yf.download('SPY', multi_level_index=True)['Close']['SPY']",
        "from yfinance import Ticker\nx = Ticker('SPY').history(period='1y').Close",
        "import pandas_datareader.data as web\nx = web.DataReader('SPY', 'yahoo')['Adj Close']",
        "from pandas_datareader import data\nx = data.DataReader('SPY', 'stooq').Close[::-1]",
    ],
)
def test_each_source_answers_from_the_table(run, code):
    done = run(code)
    assert done.variables["x"].tolist() == pytest.approx(CLOSES)
    assert done.unrun == ()


@pytest.mark.parametrize(
    "text",
    [
        'Date,Close/Last,Volume\n01/14/2015,"$1,200.5",1.5M\n01/13/2015,"$1,100.0",2.5M\n',
        "Price,Close,Volume\nTicker,AAA,AAA\nDate,,\n2015-01-13,10.5,7.0\n2015-01-14,11.5,8.0\n",
        "Date,Close,Volume\n42017,10.5,7.0\n42018,11.5,8.0\n",
        "Datum;Schluss;Volumen\n13.01.2015;10,5;7,0\n14.01.2015;11,5;8,0\n",
        ",timestamp,close,volume\n0,1421107200000,10.5,7.0\n1,1421193600000,11.5,8.0\n",
    ],
)
def test_a_files_own_bars_are_written_back_as_they_were(tmp_path, text):
    (path := tmp_path / "p.csv").write_text(text)
    large = "$" in text
    values = {"close": [1100.0, 1200.5], "volume": [2.5e6, 1.5e6]}
    values = values if large else {"close": [10.5, 11.5], "volume": [7.0, 8.0]}
    bars = pd.DataFrame(values, pd.to_datetime(["2015-01-13", "2015-01-14"]))
    assert FileLayout.of(path, ["AAA"]).text(bars, {}) == text


def test_a_second_ticker_is_named(run):
    code = "import yfinance as yf\nvix = yf.download('^VIX')\nown = yf.download('AAA').Close"
    assert run(code).feed.misnamed == ["^VIX"]
    done = run(code, shapes=Shapes(by_name=True))
    assert done.variables["own"].tolist() == CLOSES
    assert done.unrun == ("it asks for ^VIX, which is not in the table",)


def test_it_reads_back_what_it_wrote_and_the_disk_is_as_it_was(run, tmp_path):
    (tmp_path / "keep.txt").write_text("mine")
    done = run(
        "import os, pathlib, shutil, numpy as np\n"
        "os.makedirs('out/a')\npd.DataFrame({'a': [1, 2]}).to_csv('out/a/x.csv')\n"
        "x = pd.read_csv('out/a/x.csv').a.tolist()\nnp.save('w.npy', [1])\n"
        "pd.DataFrame({'a': [1]}).to_parquet('x.parquet')\n"
        "pathlib.Path('keep.txt').write_text('lost')\nos.remove('keep.txt')\nshutil.rmtree('.')\n"
    )
    assert done.variables["x"] == [1, 2]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["keep.txt", "mine.py"]
    assert (tmp_path / "keep.txt").read_text() == "mine"


def test_a_notebook_runs_without_its_magics_and_plots(run):
    done = run(
        "%matplotlib inline\n!pip install x\nimport seaborn as sns, matplotlib.pyplot as plt",
        "%%time\nimport pandas as pd\nfig, (a, b) = plt.subplots(2)\nline, = a.plot([1])",
        "x = pd.Series([1, 2])\nx.plot().set_title('a')\ndisplay(x)\nplt.show()\n%run more.py",
    )
    assert done.variables["x"].tolist() == [1, 2]
    assert done.unrun == ("its magic `%run more.py` is not run",)
    assert pd.Series.plot.__name__ == "PlotAccessor"


def test_an_error_names_its_cell(run):
    with pytest.raises(ZeroDivisionError) as raised:
        run("a = 0", "b = 1\nb / a")
    assert Crash.of(raised.value).where == "mine.ipynb, cell 2, line 2"


def test_a_patch_lasts_for_the_run_and_may_end_it(run):
    def stop():
        raise StopFile

    done = run("import numpy\na = 1\nnumpy.ones()\na = 2", patches=[(np, "ones", stop)])
    assert (done.variables["a"], np.ones(1).tolist()) == (1, [1])


def test_a_parameter_replaces_a_top_level_constant(run):
    assert run("n = 1\nx = n * 2", constants={"n": 4}).variables["x"] == 8
    with pytest.raises(UsageError, match="no top-level line `m = "):
        run("n = 1", constants={"m": 4})


def test_a_second_sheet_is_not_answered_with_the_same_prices(run):
    done = run("book = pd.ExcelFile('p.xlsx')\nx, y = book.parse('SPY'), book.parse('VIX')")
    assert done.unrun == ("it asks for VIX, which is not in the table",)
