"""Ways to spoil bytes, cells, JSON and SQLite files."""

import contextlib
import copy
import re
import sqlite3

NUMBERS = [
    0,
    -1,
    1,
    2,
    7,
    2**31,
    2**63,
    10**15,
    10**30,
    10**400,
    0.5,
    1.0,
    3.0,
    -0.0,
    1e308,
    5e-324,
]
SPELLED = [
    *("0", "-1", "1.5", "1,5", "1_0", "١٢", "²", "0x10", "1/0", "3:2", "1:0", "9" * 30, "9" * 5000),
    *("nan", "inf", "-inf", "sNaN", "1e308", "1e400", "1e-400", "1e999999999", "1e-999999999"),
    *("0e999999999", "1e99999999999999999999", "0.000000001"),
]
TIMES = [
    *("0001-01-01", "9999-12-31", "1677-09-21", "2262-04-12", "2024-02-30", "2024-01-02", "NaT"),
    *("2024-01-02T25:00", "2024-01-02T10:00:00+23:59", "0001-01-01T00:00:00+14:00", "now", "24:00"),
    *("9999-12-31T23:59:59-12:00", "D-1", "D+99999999999", "D-99999999999", "D-" + "9" * 30, "D0"),
]
WORDS = [
    *("", " ", "\0", "\n", '"', "\ud800", "é", "\ufeff", "AAA", "None", "true", "x" * 300),
    *("..", "../x", "~nobody-at-all", "{}", "{0}", "[", "%s", "[/bold]", "a:b", "[" * 3000),
]
TEXTS = SPELLED + TIMES + WORDS
SHAPES = [None, True, False, [], {}, [[]], [None], ["AAA"], [1, 2], {"type": "x"}, {"": {}}]
VALUES = NUMBERS + TEXTS + SHAPES


def encoded(text):
    return text.encode(errors="surrogatepass")


def damaged(rng, content):
    """As a disk, a download or an editor might leave it."""
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        at = rng.randrange(len(content) + 1)
        head, tail, size = content[:at], content[at:], rng.choice([1, 1, 2, 8, 64])
        content = rng.choice(
            [
                head,
                head + tail[size:],
                head + tail[:size] + tail,
                head + bytes(size) + tail[size:],
                head + rng.randbytes(size) + tail[size:],
                head + bytes(byte ^ 1 << rng.randrange(8) for byte in tail[:1]) + tail[1:],
                head + encoded(rng.choice(TEXTS)) + tail,
            ]
        )
    return content


def spoiled(rng, content):
    """Text that is damaged, or has odd words and numbers in the place of some of its own."""
    if rng.random() < 0.3:
        return damaged(rng, content)
    for _ in range(rng.choice([1, 1, 2, 3])):
        word = rng.choice([*re.finditer(rb"[\w.:-]+", content)] or [re.match(b"", content)])
        content = content[: word.start()] + encoded(rng.choice(TEXTS)) + content[word.end() :]
    return content


def odd(rng, like=None):
    """Mostly of the same type, which gets past a schema."""
    kind = TEXTS if isinstance(like, str) else NUMBERS if type(like) in (int, float) else VALUES
    return copy.deepcopy(rng.choice(kind if rng.random() < 0.7 else VALUES))


def altered(rng, document):
    """A copy, with one value replaced, removed or added, at any depth."""
    document = copy.deepcopy(document)
    holder, key = rng.choice(list(places(document)))
    choice = rng.random()
    if choice < 0.1:
        del holder[key]
    elif choice < 0.2 and isinstance(holder, dict):
        holder[rng.choice(["extra", "start", "end", "rules", "agent", "type"])] = odd(rng)
    else:
        holder[key] = odd(rng, holder[key])
    return document


def places(holder):
    for key in holder if isinstance(holder, dict) else range(min(len(holder), 3)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from places(holder[key])


def alter_database(rng, path):
    """Put an odd value in one column."""
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        (table,) = rng.choice(tables)
        column = rng.choice(db.execute(f"PRAGMA table_info({table})").fetchall())[1]
        value = rng.choice([0, -1, 3, 2**63 - 1, -(2**63), 0.5, "", "x", "[]", "{", b"", b"\xff"])
        with contextlib.suppress(sqlite3.IntegrityError):
            db.execute(f"UPDATE {table} SET {column} = ?", (value,))
