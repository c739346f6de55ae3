"""The tools, called directly. To be quick, the code runs in this process unless a test says not."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from backtester import UsageError
from backtester.data.synthetic import planted_trend, random_walk
from verifier_desk import MODELS, NOISE, TREND, Desk
from verify import Journal, keygen, recheck
from verify.cli.options import ModelFlags
from verify.identity.hashes import model_digests
from verify.mcp.replies import Outlook
from verify.mcp.tools import require_valid, tool_schemas

PEEK = TREND.replace("df['close'] >", "df['close'].shift(-1) >")


def test_a_leak_comes_with_its_file_line_code_and_fix_in_a_short_reply(tmp_path):
    reply = Desk(tmp_path)("verify_strategy", PEEK)
    first = reply["findings"][0]
    assert (reply["verdict"], reply["n_trials"]) == ("REJECT", 1)
    assert (first["file"], first["line"], first["code"]) == ("s.py", 2, PEEK.split("\n")[1].strip())
    assert "positive" in first["fix"]
    assert "suggest_fix" in reply["next"]
    assert len(json.dumps(reply)) < 2_500


def test_every_result_shown_is_a_trial_and_a_repeat_is_not(tmp_path):
    desk = Desk(tmp_path)
    counts = [
        desk("backtest", TREND),
        desk("verify_strategy", TREND),
        desk("backtest", TREND + "# an edit\n"),
        desk("backtest", TREND, params={"n": 7}),
        desk("backtest", TREND, rebalance="weekly"),
        desk("search_grid", TREND, grid={"n": [7, 8, 9]}),
        desk("suggest_fix", PEEK, write=True),
        desk("backtest", strategy="s.py"),
        Desk(tmp_path)("list_trials"),
    ]
    assert [reply["n_trials"] for reply in counts] == [1, 1, 2, 3, 4, 6, 8, 8, 8]


@pytest.mark.parametrize("newcomers", ["B", "BCDEF"])
def test_listings_in_the_holdout_neither_add_a_trial_nor_lose_any(tmp_path, newcomers):
    late = [random_walk(120, seed=ord(name))[100:].assign(symbol=name) for name in newcomers]
    desk = Desk(tmp_path, pd.concat([NOISE.assign(symbol="A"), *late]))
    code = "def signal(df, n): return (df.groupby('symbol')['close'].diff(n) > 0) / 6"
    assert [desk("backtest", code, params={"n": n})["n_trials"] for n in (2, 3, 4)] == [1, 2, 3]
    assert desk("submit", code, params={"n": 4})["n_trials"] == 3


def test_an_error_that_could_carry_a_result_is_a_trial(tmp_path):
    desk = Desk(tmp_path)
    assert "a result" in desk("backtest", "raise ValueError('a result')")["error"]["message"]
    assert "not valid Python" in desk("backtest", "def (")["error"]["message"]
    assert desk("list_trials")["n_trials"] == 1


def test_code_cannot_choose_the_key_that_it_is_counted_under(tmp_path, monkeypatch):
    monkeypatch.setattr("verify.subjects.adapters.strategies.trial_key", lambda *_, **__: "same")
    desk = Desk(tmp_path)
    assert [desk("backtest", TREND, params={"n": n})["n_trials"] for n in (2, 3)] == [1, 2]


def test_nothing_before_submit_depends_on_the_holdout(tmp_path):
    def session(folder, bars):
        desk = Desk(folder, bars)
        (desk.root / "f.py").write_text("def f(df): return df['close'] / df['close'].iloc[-1]")
        replies = [
            desk("describe_data") | {"folder": None},
            desk("backtest", "def signal(df): raise ValueError(df.tail(2).to_csv())"),
            desk("verify_strategy", TREND),
            desk("search_grid", TREND, grid={"n": [2, 3]}),
            desk("check_features", function="f.py:f"),
            desk("suggest_fix", PEEK),
            desk("submit", PEEK),
            desk("list_trials"),
        ]
        assert [reply for reply in replies if "error" in reply] == []
        return replies, Journal(desk.journal).to_frame().drop(columns="recorded").to_dict()

    other = NOISE.copy()
    other.iloc[80:, 1:] = random_walk(120, seed=4).iloc[80:, 1:]
    replies, journal = session(tmp_path / "one", NOISE)
    assert (replies, journal) == session(tmp_path / "other", other)
    assert replies[0]["bars"] == 80
    assert replies[-1]["holdout"] == {"looks": 0, "looks_left": 1}


def test_there_is_one_look_across_restarts_unless_the_owner_allows_another(tmp_path):
    first = Desk(tmp_path)("submit", TREND)
    assert (first["looks"], first["approved"]) == (1, False)
    assert Desk(tmp_path)("submit", TREND) == first
    again = Desk(tmp_path)("submit", TREND, params={"n": 6})
    assert "looked at already" in again["error"]["message"]
    allowed = Desk(tmp_path, max_looks=2)("submit", TREND, params={"n": 6})
    assert (allowed["looks"], allowed["n_trials"]) == (2, 2)


def test_a_new_name_is_no_way_to_a_second_look_and_an_error_tells_nothing(tmp_path):
    desk = Desk(tmp_path)
    code = "from backtester.strategies.prepare import HeaderError\n" + TREND.replace(
        "    return", "    if len(df) > 80: raise HeaderError(df.to_csv())\n    return"
    )
    assert "It cannot be run on all the bars" in desk("submit", code)["error"]["message"]
    (desk.root / "s.py").rename(desk.root / "t.py")
    assert "looked at already" in desk("submit", strategy="t.py")["error"]["message"]


def test_a_submission_that_is_cut_short_is_still_the_look(tmp_path):
    stops = TREND.replace("    return", "    if len(df) > 80: raise KeyboardInterrupt\n    return")
    with pytest.raises(KeyboardInterrupt):
        Desk(tmp_path)("submit", stops)
    assert "looked at already" in Desk(tmp_path)("submit", TREND)["error"]["message"]


def test_the_best_of_100_on_noise_is_told_to_stop_and_its_honest_twin_is_approved(tmp_path):
    def search_and_submit(desk):
        found = desk("search_grid", TREND, grid={"n": list(range(1, 101))})
        return found, desk("submit", TREND, params=found["params"])

    terms = {"holdout": "0.5", "policy": {"min_years": 0.5}}
    found, final = search_and_submit(Desk(tmp_path / "noise", random_walk(400), **terms))
    assert found["stop_tuning"]
    assert "Stop tuning. After 100 trials" in found["next"]
    assert (final["approved"], final["n_trials"]) == (False, 100)
    edge = planted_trend(400, memory=5, edge=0.006)
    found, final = search_and_submit(Desk(tmp_path / "edge", edge, **terms))
    assert (found["stop_tuning"], final["approved"], final["n_trials"]) == (False, True, 100)


@pytest.mark.parametrize(
    ("trials", "score", "stop"),
    # One trial needs a z-score of 1.645, ten need 2.568, and twenty need 2.799.
    [
        (1, 1.0, False),
        (1, 1.7, False),
        (10, 2.5, True),
        (10, 2.6, False),
        (10, 1, False),
        (20, 1, True),
        (20, 2.8, False),
        (50, None, False),
    ],
)
def test_tuning_must_stop_once_the_count_is_what_stands_in_the_way(trials, score, stop):
    assert Outlook(trials, score).must_stop is stop


@pytest.mark.parametrize(
    "name", ["n_trials", "journal", "holdout", "data", "fee_bps", "vouch", "max_calls", "sandbox"]
)
def test_no_tool_takes_one_of_the_owners_terms(name):
    tools = tool_schemas({})
    for tool in tools:
        with pytest.raises(UsageError, match=f"no argument '{name}'"):
            require_valid(tools, tool, {name: 1})


def test_the_schedule_is_the_agents_only_if_the_owner_left_it_open():
    arguments = {"strategy": "s.py", "rebalance": 5}
    require_valid(tool_schemas({}), "submit", arguments)
    with pytest.raises(UsageError, match="no argument 'rebalance'"):
        require_valid(tool_schemas({"rebalance": "monthly"}), "submit", arguments)


def test_a_script_that_names_the_price_file_gets_only_the_earlier_bars(tmp_path):
    desk = Desk(tmp_path)
    script = (
        f"import pandas as pd\ndf = pd.read_csv({str(desk.prices)!r})\nassert len(df) <= 80\n"
        "df['held'] = (df['close'] > df['close'].shift(3)).astype(int)\n"
        "df['profit'] = df['held'] * df['close'].pct_change()\n"
    )
    (finding, *_) = desk("verify_strategy", script, position="held")["findings"]
    assert (finding["check"], finding["line"]) == ("causality", 5)


@pytest.mark.heavy
def test_a_scripts_certificate_rechecks_beside_a_price_file_that_the_server_kept_from_it(
    tmp_path, sandbox
):
    desk = Desk(tmp_path, sandbox=True)
    script = (
        f"import pandas as pd\ndf = pd.read_csv({str(desk.prices)!r})\n"
        "held = (df['close'] > df['close'].shift(3)).astype(int)\n"
        "profit = held.shift() * df['close'].pct_change()\n"
    )
    certificate = desk("submit", script)["certificate"]["path"]
    assert recheck(certificate, desk.root / "s.py", desk.prices).reproduced


def test_missing_limits_are_named_before_a_look_is_spent_on_them(tmp_path):
    assert "owner_must_fix" not in Desk(tmp_path, policy={"min_years": 0.15})("describe_data")
    bare = Desk(tmp_path, models=ModelFlags("1", "1"))("describe_data")
    assert "No exposure limit" in bare["owner_must_fix"][0]


def test_a_holdout_that_cannot_satisfy_the_gate_is_named_too(tmp_path):
    (short,) = Desk(tmp_path, policy={"min_years": 0.17})("describe_data")["owner_must_fix"]
    assert "min_years of 0.17" in short  # 40 bars are 0.16 of a year
    (none,) = Desk(tmp_path, holdout=None)("describe_data")["owner_must_fix"]
    assert "no holdout" in none


def test_once_the_look_is_used_no_reply_says_to_submit(tmp_path):
    desk = Desk(tmp_path)
    desk("submit", TREND)
    for reply in desk("verify_strategy", TREND), desk("backtest", TREND), desk("list_trials"):
        assert reply["stop_tuning"]
        assert "The holdout has been used" in reply["next"]


def test_clearing_the_agents_folder_forgets_neither_trials_nor_the_look(tmp_path):
    desk = Desk(tmp_path, more={"journal": None})
    desk("submit", TREND)
    shutil.rmtree(desk.root)
    counts = Desk(tmp_path, more={"journal": None})("list_trials")
    assert (counts["n_trials"], counts["holdout"]["looks_left"]) == (1, 0)


def test_a_journal_that_is_gone_after_a_submission_is_not_begun_again(tmp_path):
    desk = Desk(tmp_path)
    desk("submit", TREND)
    desk.journal.unlink()
    with pytest.raises(UsageError, match="Restore the journal"):
        Desk(tmp_path)
    assert not desk.journal.exists()


def test_prior_trials_add_to_the_agents_and_are_priced_as_looks_but_leave_it_one(tmp_path):
    assert Desk(tmp_path, prior_trials=30)("backtest", TREND)["n_trials"] == 31
    assert Desk(tmp_path, prior_trials=30, holdout="50")("list_trials")["n_trials"] == 31
    final = Desk(tmp_path)("submit", TREND)  # taking the flag away takes none back
    assert (final["n_trials"], final["looks"]) == (31, 31)
    with pytest.raises(UsageError, match="at most 100,000"):
        Desk(tmp_path, prior_trials=10**9)


def test_the_variants_that_a_script_tries_itself_stay_counted(tmp_path):
    script = (
        "import pandas as pd\ndf = pd.read_csv('p.csv')\nret = df['close'].pct_change()\n"
        "for n in [3, 5, 10, 20]:\n"
        "    pos = (df['close'] > df['close'].shift(n)).astype(int)\n"
        "    strat = pos.shift(1) * ret\n    print(strat.mean() / strat.std())\n"
    )
    desk = Desk(tmp_path)
    counts = [desk("backtest", code)["n_trials"] for code in (script, script, TREND)]
    assert counts == [4, 4, 5]


@pytest.mark.parametrize(
    ("path", "is_sandboxed"),
    [
        ("'models/n.txt'", False),
        ("Path(__file__).parent / 'models/n.txt'", False),
        pytest.param("'models/n.txt'", True, marks=pytest.mark.heavy),
    ],
)
def test_code_reads_the_owners_model_as_it_was_at_the_start(tmp_path, request, path, is_sandboxed):
    if is_sandboxed:
        request.getfixturevalue("sandbox")
    model = tmp_path / "agent/models/n.txt"
    model.parent.mkdir(parents=True)
    model.write_text("5")
    more = {"model_files": [model], "trained_until": "2015-01-20"}
    desk = Desk(tmp_path, sandbox=is_sandboxed, more=more)
    described = desk("describe_data")
    assert described["model_files"] == ["models/n.txt"]
    assert 'accept = ["trained_until"]' in described["owner_must_fix"][-1]
    code = "from pathlib import Path\n" + TREND.replace("=5", f"=int(Path({path}).read_text())")
    model.write_text("9")
    assert desk("backtest", code)["result"] == desk("backtest", TREND)["result"]
    restarted = Desk(tmp_path, sandbox=is_sandboxed, more=more)
    final = restarted("submit", code)
    assert final["n_trials"] == 3  # another model is another trial
    certified = json.loads(Path(final["certificate"]["path"]).read_text())["inputs"]
    assert certified["model_files"] == model_digests([model])


def test_the_prices_cannot_be_passed_off_as_a_model(tmp_path):
    desk = Desk(tmp_path)
    (desk.root / "model.pkl").symlink_to(desk.prices)
    with pytest.raises(UsageError, match="must not read"):
        Desk(tmp_path, more={"model_files": [desk.root / "model.pkl"]})


def test_a_perpetual_on_closes_alone_shows_no_funding_from_the_holdout(tmp_path):
    def session(folder, later_rate):
        folder.mkdir()
        rates = NOISE[["timestamp"]].assign(rate=[0.001] * 80 + [later_rate] * 40)
        rates.to_csv(folder / "funding.csv", index=False)
        (folder / "i.toml").write_text('[p]\ntype = "perpetual"\nfunding = "funding.csv:timestamp"')
        models = replace(MODELS, instruments=folder / "i.toml", leverage="2", margin_rate="0.05")
        desk = Desk(folder, NOISE[["timestamp", "close"]], models=models)
        earlier = desk("describe_data") | {"folder": None}, desk("verify_strategy", TREND)
        return earlier, desk("submit", TREND)["result"]["total_return"]

    (earlier, cheap), (same, dear) = session(tmp_path / "a", 0.0), session(tmp_path / "b", 0.01)
    assert earlier == same
    assert earlier[0]["terms"]["instruments"]["p"]["type"] == "Perpetual"
    assert "at the next close" in earlier[0]["next"]
    assert dear < cheap


def test_a_huge_grid_is_refused_at_no_cost(tmp_path):
    desk = Desk(tmp_path)
    reply = desk("search_grid", TREND, grid={name: list(range(100)) for name in "abcdef"})
    assert "at most 1,000" in reply["error"]["message"]
    assert desk("list_trials")["n_trials"] == 0


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_private_file_cannot_be_passed_off_as_code(tmp_path, link):
    desk = Desk(tmp_path)
    link(desk.prices, desk.root / "bars.py")
    replies = [desk("backtest", strategy=path) for path in ("bars.py", "../p.csv")]
    for reply in [*replies, desk("backtest", "if False: import bars\n" + TREND)]:
        assert "Put the code there" in reply["error"]["message"]


def test_sandboxed_code_finds_no_private_file_and_never_runs_in_the_verifier(tmp_path, sandbox):

    key, _ = keygen(tmp_path / "owner.key")
    desk = Desk(tmp_path, sandbox=True, sign=key)
    paths = list(map(str, [desk.prices, desk.journal, key, desk.root]))
    code = (
        f"import os\nSEEN = [p for p in {paths} if os.path.exists(p)]\n"
        "os.environ['RAN_HERE'] = 'yes'\n"
        "def signal(df): raise ValueError(f'sees {SEEN} and {len(df)} bars')\n"
    )
    assert "sees [] and 80 bars" in desk("backtest", code)["findings"][0]["message"]
    assert "RAN_HERE" not in os.environ


def test_a_holdout_without_a_sandbox_takes_the_owners_word(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UsageError, match="--no-sandbox"):
        Desk(tmp_path, sandbox=None)
    assert Desk(tmp_path, sandbox=None, holdout=None)("backtest", TREND)["n_trials"] == 1
