"""Lay a trap out as a user's project: its code, with the prices saved beside it."""

import contextlib
import json
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from verify.traps.catalogue import Trap


@contextlib.contextmanager
def staged(trap: Trap, bars: pd.DataFrame) -> Iterator[Path]:
    """Work in a temporary folder, and give the path of the trap's copy there.

    Run in place, a trap would count as an installed package's code rather than as a user's.
    """
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for file in (trap.path, *trap.path.parent.glob("_*.py")):
            shutil.copy(file, folder)
        if trap.family in ("outside_data", "held_data"):
            _save(bars)
        yield Path(trap.path.name).resolve()


def _save(bars: pd.DataFrame) -> None:
    closes = bars["close"].to_numpy()
    bars.to_csv("prices.csv", index=False)
    bars.to_parquet("prices.parquet")
    bars.to_feather("prices.feather")
    bars.to_pickle("prices.pkl")
    np.save("closes.npy", closes)
    closes.tofile("closes.bin")
    with contextlib.closing(sqlite3.connect("prices.db")) as database:
        bars[["close"]].to_sql("prices", database, index_label="bar")
    moves = np.diff(np.log(closes))
    slope, intercept = np.polyfit(moves[:-1], moves[1:], 1)
    model = json.dumps({"slope": slope, "intercept": intercept})
    Path("model.json").write_text(model, encoding="utf-8")
