"""A target for each kind of file."""

import contextlib
import gzip
import hashlib
import io
import json
import shutil
import tempfile
import zipfile
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from click.testing import CliRunner

from backtester import Agent, GuardState, LiveGuard, MarketData, Model, RiskLimitError, RiskLimits
from backtester.agents.masks import Masks
from backtester.agents.replay.cassette import Cassette
from backtester.agents.sandbox.files import AgentFiles
from backtester.agents.sandbox.hiding import Hiding
from backtester.agents.sandbox.workspace import Workspace
from backtester.data.files import ReadOptions
from fuzzing.damage import TEXTS, alter_database, altered, damaged, encoded, odd, spoiled
from helpers import FIXTURES, buy, day, engine, market, sell
from verify import (
    Certificate,
    GateError,
    count_optuna_trials,
    keygen,
    monitor,
    recheck,
    require_pass,
)
from verify.certificates.certificate import id_of, sealed
from verify.certificates.record import opened
from verify.certificates.signing import load_key
from verify.cli import app
from verify.cli.fingerprint import read_study_table
from verify.cli.flags import FunctionCommand
from verify.cli.input_files import (
    actions_in,
    names_in,
    read_instruments,
    read_limits,
    read_tables,
    risk_free_of,
)
from verify.cli.mcp import mcp
from verify.cli.settings_file import apply_settings
from verify.features import folder as replay_folder
from verify.features.reading import read_table
from verify.fingerprints.saved import Fingerprints
from verify.fixes.copies import StrategyFiles
from verify.fixes.rewrites import suspects_in
from verify.fixes.text import editable_files
from verify.identity.hashes import data_digest, sha256_of
from verify.inspection.held.files import inspect_files
from verify.report import saving
from verify.subjects.adapters.whole_file.layout import FileLayout
from verify.trials.journal import Journal, Trial

FORMATS = FIXTURES / "formats"
REPORT, STRATEGY = FORMATS / "report-1", FORMATS / "report-1-strategy.py"
APPROVED = FORMATS / "certificate-2.json"
PUBLIC_KEY, PARAMS = FORMATS / "certificate-2.pub", {"lookback": 5}
CERTIFICATE = json.loads(APPROVED.read_bytes())
VERSION_1 = json.loads((REPORT / "certificate.json").read_bytes())
PRICE_FILES = sorted((FIXTURES / "price-files").glob("*.csv"))
FRAME = market(AAA=[100, 102, 51, 52], BBB=[20, 21, 22])
BARS = MarketData(FRAME)
SEED = "a seed that is long enough"


def collector(targets):
    """Return a decorator that lists a function in `targets`."""
    return lambda function: targets.setdefault(function.__name__, function)


TARGETS = {}
target = collector(TARGETS)


def written(path, content):
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return path


def damage_file(rng, path):
    if path.suffix == ".json" and rng.random() < 0.7:
        return written(path, altered(rng, json.loads(path.read_bytes())))
    return written(path, damaged(rng, path.read_bytes()))


def require_sound(data):
    for symbol in data.symbols:
        bars = data.bars(symbol)
        prices = bars.drop(columns="volume").to_numpy()
        assert (np.isfinite(prices) & (prices > 0)).all()
        assert (np.diff(data.by_symbol[symbol].times.astype(object)) > 0).all()
    data_digest(data)


def price_text(rng):
    extras = FRAME.assign(halted=False, due=FRAME["date"], note="x").to_csv(index=False).encode()
    return spoiled(rng, rng.choice([extras, rng.choice(PRICE_FILES).read_bytes()[:1_500]]))


@target
def price_layout(rng, folder):
    bars = MarketData(FRAME).bars("AAA").assign(symbol="AAA")
    if layout := FileLayout.of(written(folder / "own.csv", price_text(rng)), ["AAA"]):
        assert layout.text(bars, {}).count("\n") == len(layout.heading) + len(bars)


@target
def prices_csv(rng, folder):
    content = price_text(rng)
    content = damaged(rng, gzip.compress(content, mtime=0)) if rng.random() < 0.05 else content
    options = rng.choice([{}, {}, {"dayfirst": True}, {"adjust": True}, {"timezone": "Asia/Tokyo"}])
    path = written(folder / "prices.csv", content)
    require_sound(MarketData.from_csv(path, keep_headers=rng.random() < 0.5, **options))


@target
def prices_folder(rng, folder):
    """A file for each symbol, with the splits and dividends that it states."""
    for symbol, bars in FRAME.groupby("symbol"):
        split = np.where(bars["close"] == 51, 2, 0)
        stated = bars.drop(columns="symbol").assign(dividends=0.25 * (split == 0), splits=split)
        content = stated.to_csv(index=False).encode()
        content = spoiled(rng, content) if rng.random() < 0.6 else content
        if rng.random() < 0.8:
            written(folder / f"{symbol}.csv", content)
            continue
        with zipfile.ZipFile(path := folder / f"{symbol}.zip", "w") as archive:
            archive.writestr(zipfile.ZipInfo(f"{symbol}.csv"), content, zipfile.ZIP_DEFLATED)
        damage_file(rng, path)
    require_sound(data := MarketData.from_csv(folder, adjust=rng.random() < 0.2))
    repr(engine(data, {}).run())


@target
def wide_closes_csv(rng, folder):
    closes = FRAME.pivot(index="date", columns="symbol", values="close").assign(T=5, C=6, LOW=7)
    closes = rng.choice([closes, closes.iloc[:, :2], pd.concat({"Close": closes}, axis=1)])
    path = written(folder / "closes.csv", spoiled(rng, closes.to_csv().encode()))
    options = rng.choice([{}, {}, {"columns": {"close": "*"}}])
    require_sound(MarketData.from_csv(path, keep_headers=rng.random() < 0.5, **options))


@target
def prices_parquet(rng, folder):
    frame = FRAME.assign(extra=1)
    try:
        if is_odd := rng.random() < 0.5:
            frame[rng.choice(list(frame))] = [rng.choice([odd(rng), day(0).date()])] * len(frame)
        content = frame.set_index(rng.choice(list(frame))).to_parquet()
    except Exception:  # Parquet cannot hold it
        content, is_odd = FRAME.to_parquet(), False
    path = written(folder / "prices.parquet", content if is_odd else damaged(rng, content))
    require_sound(MarketData.from_parquet(path, keep_headers=True))


@target
def prices_feather(rng, folder):
    FRAME.to_feather(path := folder / "prices", compression=rng.choice(["lz4", "uncompressed"]))
    require_sound(MarketData.from_csv(damage_file(rng, path), keep_headers=True))


@target
def prices_json(rng, folder):
    frame = FRAME.assign(date=FRAME["date"].astype(str))
    text = frame.to_json(orient=rng.choice(["records", "values"]))
    content = altered(rng, json.loads(text)) if rng.random() < 0.6 else spoiled(rng, text.encode())
    require_sound(MarketData.from_csv(written(folder / "prices.json", content), keep_headers=True))


@cache
def workbook_parts():
    FRAME.to_excel(buffer := io.BytesIO(), index=False)
    with zipfile.ZipFile(buffer) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@target
def prices_workbook(rng, folder):
    parts, path = workbook_parts(), folder / "prices.xlsx"
    spoilt = rng.choice(["xl/worksheets/sheet1.xml", rng.choice(list(parts)), None])
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            content = damaged(rng, content) if name == spoilt else content
            archive.writestr(zipfile.ZipInfo(name), content)
    require_sound(MarketData.from_csv(path if spoilt else damage_file(rng, path)))


@target
def rates(rng, folder):
    content = spoiled(rng, b"date,rate\n2024-01-01,4.5%\n2024-01-02,.\n2024-01-03,4.25%\n")
    found = risk_free_of(str(written(folder / "rates.csv", content)), ReadOptions())
    assert np.isfinite(found).all()
    assert found.index.is_unique


@target
def study_table(rng, folder):
    content = b"symbol,start,end\nAAA,2020-01-02,\nBBB,2020-01-02,2021-03-04\n"
    path = written(folder / "members.csv", spoiled(rng, content))
    read_study_table("members", path, ReadOptions())


@target
def feature_table(rng, folder):
    read_table(written(folder / "prices.csv", price_text(rng)), ReadOptions())


@target
def published_table(rng, folder):
    content = b"published,symbol,score\n2024-01-02 09:00,AAA,1.5\n2024-01-03,BBB,2\n"
    path = written(folder / "news.csv", spoiled(rng, content))
    engine(BARS, {}, tables=read_tables([f"news={path}:published"], ReadOptions())).run()


@target
def actions(rng, folder):
    content = (
        b"date,symbol,split,dividend,delisting\n"
        b"2024-01-03,AAA,2,,\n2024-01-04,AAA,,0.5,\n2024-01-04,BBB,,,22\n"
    )
    table = actions_in(written(folder / "actions.csv", spoiled(rng, content)), ReadOptions())
    repr(engine(BARS, {0: [buy(5), buy(5, "BBB")]}, actions=table).run())


@target
def limits(rng, folder):
    content = (
        b"max_position_value = 5000\nmax_position_weight = 0.5\nmax_order_value = 900\n"
        b'max_gross_exposure = 1\nmax_orders_per_day = 3\nmax_drawdown = "0.2"\n'
        b'max_daily_loss = 0.1\nallowed_symbols = ["AAA"]\nliquidate = true\n'
    )
    given = read_limits(written(folder / "limits.toml", spoiled(rng, content)))
    repr(engine(BARS, {0: [buy(5), buy(50)]}, limits=given, on_reject="record").run())


@target
def owner_settings(rng, folder):
    content = (
        b'data = "prices.csv"\nfee_bps = 1\nslippage-bps = 5.5\nholdout = 2015-02-02\n'
        b'journal = "trials.db"\nsandbox = false\nmax_looks = 2\nrisk_free = 0.01\n'
        b'vouch = ["dates"]\n[limits]\nmax_drawdown = 0.2\n[policy]\nmin_years = 2\n'
    )
    path = written(folder / "probation.toml", spoiled(rng, content))
    with FunctionCommand("mcp", mcp).make_context("mcp", ["--settings", str(path)]) as context:
        apply_settings(context)
    if isinstance(table := context.params["limits"], dict):
        read_limits(table)


@target
def notebook_edit(rng, folder):
    lines = ["%time x = 1\n", "é = close.shift(-1).bfill()  # \U0001f600\r\n", "z = é / é.max()"]
    cells = [{"cell_type": "code", "source": source} for source in (lines, "".join(lines))]
    content = json.dumps({"cells": cells}, indent=1, ensure_ascii=rng.random() < 0.5).encode()
    path = written(folder / "a.ipynb", damaged(rng, content) if rng.random() < 0.8 else content)
    for file in editable_files(StrategyFiles.read(str(path), folder).contents).values():
        rewrites = [each for suspect in suspects_in(file.program) for each in suspect.rewrites]
        for rewrite in rewrites:
            if all(map(file.can_make, rewrite)):
                assert json.loads(file.with_replacements(rewrite))["cells"]


@target
def instruments(rng, folder):
    terms = (
        b'[AAA]\ntype = "future"\nmultiplier = 10\ninitial_margin = 40\ntick = 0.01\n'
        b'rolls = {2024-01-03 = 0.5}\n[BBB]\ntype = "perpetual"\nleverage = 2\n'
        b'funding = "funding.csv:time"\n'
    )
    rates = b"time,rate\n2024-01-02 08:00,0.0001\n2024-01-03 08:00,-0.0002\n"
    is_terms = rng.random() < 0.5
    written(folder / "funding.csv", rates if is_terms else spoiled(rng, rates))
    path = written(folder / "instruments.toml", spoiled(rng, terms) if is_terms else terms)
    given = read_instruments(path, ReadOptions())
    repr(engine(BARS, {0: [buy(5), buy(5, "BBB")]}, instruments=given, on_reject="record").run())


def approves(certificate, public_key=None, policy=None):
    """The gate turns any fault into a refusal, but must have foreseen it."""
    try:
        require_pass(certificate, STRATEGY, public_key, policy, params=PARAMS)
    except GateError as error:
        if "It could not be checked" in str(error):
            raise AssertionError(error) from None
        return False
    return True


@target
def certificate(rng, folder):
    path = damage_file(rng, Path(shutil.copy(APPROVED, folder)))
    assert not approves(path, PUBLIC_KEY) or json.loads(path.read_bytes()) == CERTIFICATE
    assert sealed(Certificate.load(path).to_dict()) == sealed(CERTIFICATE)


def forged(rng, folder, original):
    """Odd values under an id and a digest that fit them."""
    part = rng.choice(["inputs", "inputs", "inputs", "run", "about", "checks"])
    document = original | {part: altered(rng, original[part])}
    document["id"] = id_of(document["inputs"], document["verdict"], document["schema"])
    return written(folder / "certificate.json", sealed(document))


@target
def forged_version_1(rng, folder):
    path = forged(rng, folder, VERSION_1)
    assert not approves(path)
    repr(Certificate.load(path))


@target
def forged_certificate(rng, folder):
    path = forged(rng, folder, CERTIFICATE)
    approves(path, policy={"max_age_days": 10**5})
    assert not approves(path, PUBLIC_KEY)
    repr(Certificate.load(path))


@cache
def saved_bars():
    return saving.load_bars(REPORT), saving.load_options(REPORT)


@target
def forged_recheck(rng, folder):
    bars, options = saved_bars()
    repr(recheck(forged(rng, folder, VERSION_1), STRATEGY, bars, timeout=None, **options))


@target
def policy(rng, folder):
    content = (
        b"min_cost_bps = 1\nmin_years = 1.0\nmin_fills = 30\nmin_return = 0\nmax_breaches = 0\n"
        b"min_confidence = 0.95\nmin_sharpe_margin = 0\nrequire_limits = true\nmax_age_days = 1e5\n"
        b'accept = ["tables", "spread"]\n'
    )
    path = written(folder / "policy.toml", spoiled(rng, content))
    if not approves(APPROVED, policy=path):
        raise GateError([])


@target
def keys(rng, folder):
    trusted = load_key(PUBLIC_KEY, "public")
    public = written(folder / "damaged.pub", damaged(rng, PUBLIC_KEY.read_bytes()))
    assert not approves(APPROVED, public) or load_key(public, "public") == trusted
    private, _ = keygen(folder / "new.key")
    Certificate(CERTIFICATE).save(folder / "signed.json", sign=damage_file(rng, private))
    assert not approves(folder / "signed.json", PUBLIC_KEY)


@target
def saved_report(rng, folder):
    report = shutil.copytree(REPORT, folder / "report")
    names = [saving.MANIFEST] * 3 + [saving.BARS, saving.FRAME, saving.ROWS]
    damage_file(rng, report / rng.choice(names))
    if outcome := recheck(report, STRATEGY, timeout=None):
        assert outcome.report.to_dict()["inputs"]["data"] == VERSION_1["inputs"]["data"]


@target
def saved_version_2(rng, folder):
    report = shutil.copytree(FORMATS / rng.choice(["report-2", "report-2-funding"]), folder / "a")
    tables = sorted(report.glob("*.parquet"))
    damage_file(rng, rng.choice([*[report / saving.MANIFEST] * 9, *tables]))
    bars, options = saving.load_bars(report), saving.load_options(report)
    data_digest(bars)
    repr(engine(bars, {}, **options).run())


@target
def forged_recheck_2(rng, folder):
    bars, _ = saved_bars()
    repr(recheck(forged(rng, folder, CERTIFICATE), STRATEGY, bars, timeout=None))


@target
def replay(rng, folder):
    project = shutil.copytree(FIXTURES / "replay-v1", folder / "project")
    path = project / "saved" / replay_folder.MANIFEST
    if rng.random() < 0.2:
        damage_file(rng, rng.choice([path, path.with_name(replay_folder.ROWS)]))
    else:
        manifest = json.loads(path.read_bytes())
        part = rng.choice(["settings", "settings", "files", "outcome", "versions"])
        manifest[part] = altered(rng, manifest[part])
        manifest["sha256"] = sha256_of({name: manifest[name] for name in replay_folder.SHAPE})
        written(path, manifest)
    arguments = ["replay", str(path.parent), "--root", str(project), "--timeout", "0"]
    outcome = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert "Probation itself failed" not in outcome.output, outcome.output
    if outcome.exit_code == 2:
        raise replay_folder.ReplayError(outcome.output)


def decide(tools):
    tools.ask([{"role": "user", "content": "Buy?"}])
    tools.call("place_order", {"symbol": "AAA", "side": "buy", "quantity": 1})


def answer(request):
    return {"role": "assistant", "content": "Yes."}


@target
def cassette(rng, folder):
    path = folder / "calls.jsonl"
    agent = Agent(decide, model=Model(answer, "scripted"), cassette=path)
    engine(BARS, agent).run()
    if rng.random() < 0.3:
        damage_file(rng, path)
    else:
        lines = path.read_bytes().splitlines()
        at = rng.choice([0, rng.randrange(len(lines))])
        lines[at] = json.dumps(altered(rng, json.loads(lines[at]))).encode()
        written(path, b"\n".join(lines) + b"\n")
    Cassette.load(path).to_frame()
    engine(BARS, rng.choice([agent, replace(agent, model=None)])).run()


@target
def journal(rng, folder):
    path = Path(shutil.copy(FORMATS / rng.choice(["journal-1.db", "journal-2.db"]), folder))
    rng.choice([damage_file, alter_database])(rng, path)
    opened, data = Journal(path), MarketData.from_csv(FORMATS / "journal-1.csv")
    repr(opened)
    opened.history(data)
    opened.to_frame()
    opened.record(data, [Trial("key", "name", {}, 0, 1)])


@target
def guard_state(rng, folder):
    """After a trip, no damage lets a purchase through."""
    path, sent, now = folder / "guard.db", [], datetime(2024, 1, 2, 12, tzinfo=UTC)
    account = {"as_of": now, "positions": {}, "open_orders": [], "prices": {"AAA": 100}}

    def guard(equity):
        given = {"account": lambda: account | {"cash": equity, "equity": equity}, "state": path}
        return LiveGuard(sent.append, RiskLimits(max_drawdown=0.1), clock=lambda: now, **given)

    guard(10_000).observe()
    guard(5_000).observe()
    rng.choice([damage_file, damage_file, alter_database])(rng, path)
    with contextlib.suppress(RiskLimitError):
        guard(10_000).place(buy(1)(day(1)))
    assert not sent
    guard(10_000).observe()


@target
def guard_log(rng, folder):
    """A state of either version, as its owner and the monitor read it."""
    path = Path(shutil.copy(FORMATS / rng.choice(["guard-state-1.db", "guard-state-2.db"]), folder))
    state = GuardState(damage_file(rng, path))
    json.dumps([state.status(), *state.log()])
    json.dumps(monitor(APPROVED, log=state.log()).to_dict(), allow_nan=False)


@target
def guard_account(rng, folder):
    """No account gets an order in a forbidden symbol through, or stops the guard with a crash."""
    sent, now = [], "2024-01-02T12:00:00+00:00"
    working = {"symbol": "AAA", "side": "sell", "qty": 2, "filled": 1, "limit": 101, "id": "a"}
    account = {"cash": 500, "equity": 1_000, "previous_equity": 990, "as_of": {"AAA": now}}
    account |= {"positions": rng.choice([{"AAA": 5}, [{"symbol": "AAA", "qty": 5}]])}
    account |= {"open_orders": [working | {"oco": "b"}], "prices": {"AAA": 100, "BBB": 100}}
    guard = LiveGuard(
        sent.append,
        RiskLimits(allowed_symbols=["AAA"], max_gross_exposure=1, max_daily_loss=0.5),
        account=lambda: altered(rng, account),
        state=folder / "guard.db",
        clock=lambda: now,
    )
    for order in (buy(1), buy(1, "BBB"), sell(1), buy(1)):
        with contextlib.suppress(RiskLimitError):
            guard.place(order(day(1)))
    assert all(order.symbol == "AAA" for order in sent)
    json.dumps(GuardState(folder / "guard.db").status())
    guard.observe()


@target
def saved_scratch(rng, folder):
    whole = (FORMATS / "scratch-1.zip").read_bytes()
    sha256 = hashlib.sha256(whole).hexdigest()
    saved = written(folder / f"{sha256}.zip", damaged(rng, whole))
    Workspace(folder / "new", AgentFiles(folder, [], {})).restore(folder, sha256)
    assert saved.read_bytes() == whole


@cache
def optuna_database():
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        study = optuna.create_study(study_name="trend", storage=f"sqlite:///{folder}/a.db")
        study.optimize(lambda trial: trial.suggest_int("n", 2, 50), 3)
        return Path(folder, "a.db").read_bytes()


@target
def optuna_study(rng, folder):
    path = written(folder / "optuna.db", optuna_database())
    rng.choice([damage_file, alter_database])(rng, path)
    count_optuna_trials("trend", f"sqlite:///{path}")


@target
def names(rng, folder):
    listed = {"AAA": ["Acme", "Acme Inc."], "BBB": "Bolt"}
    content = rng.choice(
        [
            spoiled(rng, b"symbol,name\nAAA,Acme,Inc.\nBBB,Bolt|Bolt Works\n"),
            spoiled(rng, json.dumps(listed).encode()),
            json.dumps(altered(rng, listed)).encode(),
            encoded(rng.choice(TEXTS)),
        ]
    )
    masks = Masks(SEED, names=names_in(written(folder / "names.txt", content), ReadOptions()))
    engine(BARS, Agent(lambda tools: tools.get_account(), masks=masks, prompt="Acme")).run()


@target
def fingerprints(rng, folder):
    path = Path(shutil.copy(FORMATS / "fingerprints-1.json", folder))
    loaded = Fingerprints.load(damage_file(rng, path))
    assert pd.notna(loaded.shifts).all(axis=None)


@target
def probation_record(rng, folder):
    """No damage to a record changes what it says, without an error."""
    path = Path(shutil.copy(FORMATS / "forward-1.db", folder))
    certificate = json.loads((FORMATS / "forward-1-certificate.json").read_bytes())
    with opened(path) as record:
        whole = record.entries(certificate)
    with opened(damage_file(rng, path)) as record:
        found = record.entries(certificate)
    assert found == whole[: len(found)]


@target
def live_account(rng, folder):
    equity = b"date,equity,deposit\n2024-01-02,1000,\n2024-01-03,1510.5,500\n2024-01-04,1490,\n"
    fills = b"time,symbol,side,qty,price,fee,quote\n2024-01-03 09:30,AAA,buy,5,100.1,1,100\n"
    reading = {"kind": "reading", "clock": "2024-01-02T22:00:00+00:00", "equity": "1000"}
    order = {"kind": "decision", "allowed": True, "symbol": "AAA", "limit": None, "stop": None}
    log = [
        {"id": 1, **reading, "cash": "1000", "positions": {}},
        {"id": 2, **order, "price": "100"},
        {"id": 3, **reading, "clock": "2024-01-03", "cash": "499", "positions": {"AAA": "5"}},
    ]
    name, content = rng.choice(
        [
            ("equity", spoiled(rng, equity)),
            ("fills", spoiled(rng, fills)),
            ("transfers", spoiled(rng, equity)),
            ("log", "\n".join(json.dumps(altered(rng, entry)) for entry in log).encode()),
        ]
    )
    given = {} if name == "log" else {"equity": written(folder / "good.csv", equity)}
    report = monitor(APPROVED, **given | {name: written(folder / "account.csv", content)})
    json.dumps(report.to_dict(), allow_nan=False)


@target
def agents_folder(rng, folder):
    own = folder / "agent"
    own.mkdir(exist_ok=True)
    for old in own.iterdir():
        old.unlink()
    sample = rng.choice([STRATEGY.read_bytes(), APPROVED.read_bytes()[:1_500], price_text(rng)])
    written(
        own / f"file{rng.choice(['.py', '.json', '.js', '.csv', '.env'])}", damaged(rng, sample)
    )
    inspect_files(AgentFiles.find(own, [], Hiding(own, (), (), BARS)).contents, len(FRAME))
