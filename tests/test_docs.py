"""The manual's code and every example must run."""

import re
import subprocess
import sys

import pytest

from backtester.data.synthetic import random_walk
from helpers import COSTS, ROOT
from public import NAMES
from verify import verify_agent

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.S))


def output_of(script, folder):
    done = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.manual
@pytest.mark.parametrize(
    "page", [page for page in PAGES if code_of(page)], ids=lambda page: page.name
)
def test_a_pages_code_runs(page, tmp_path):
    (tmp_path / "page.py").write_text(code_of(page), encoding="utf-8")
    assert output_of("page.py", tmp_path)


@pytest.mark.manual
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("breakout.py", "PASS:"),
        ("momentum.py", "S13 was delisted"),
        ("momentum_on_closes.py", "PASS"),
        ("futures_trend.py", "PASS"),
        ("churn.py", "rating, bypasses_clock"),
    ],
)
def test_an_example_shows_what_it_says(name, expected, tmp_path):
    assert expected in output_of(ROOT / "examples" / name, tmp_path)


@pytest.mark.manual
def test_a_year_of_probation_goes_through_a_restart_and_a_revised_bar(tmp_path):
    steps = "restart.*adds nothing.*was revised.*multiplied.*CLEARED.*refuses.*approves"
    assert re.search(steps, output_of(ROOT / "examples/probation_year.py", tmp_path), re.S)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.manual
def test_the_notebook_goes_from_a_csv_to_a_guarded_broker(tmp_path):
    script = (
        "import nbclient, nbformat\n"
        f"notebook = nbformat.read({str(ROOT / 'examples/from_csv_to_live.ipynb')!r}, 4)\n"
        "for cell in nbclient.execute(notebook).cells:\n"
        "    for output in cell.get('outputs', ()):\n"
        "        print(output.get('text') or list(output['data']))\n"
    )
    (tmp_path / "execute.py").write_text(script, encoding="utf-8")
    steps = "text/html.*REJECT: it looks ahead.*PASS.*Reproduced.*Approved.*Sent: buy.*Denied by"
    assert re.search(steps, output_of("execute.py", tmp_path), re.S)


def test_the_manual_lists_every_check():
    report = verify_agent(lambda tools: None, random_walk(10), max_calls=10, **COSTS)
    page = (ROOT / "docs/reference/verdicts.md").read_text(encoding="utf-8")
    assert [check.id for check in report.checks if f"`{check.id}`" not in page] == []


def test_the_api_reference_has_every_public_name_once():
    pages = (ROOT / "docs/reference/api").glob("*.md")
    listed = re.findall(r"^::: (\S+)", "".join(page.read_text("utf-8") for page in pages), re.M)
    public = [f"{module}.{name}" for module, names in NAMES.items() for name in names]
    assert sorted(listed) == sorted(public)


def test_the_index_lists_every_page():
    docs = ROOT / "docs"
    index = (docs / "index.md").read_text(encoding="utf-8")
    pages = [page.relative_to(docs).as_posix() for page in docs.glob("*/**/*.md")]
    assert [page for page in pages if f"]({page})" not in index] == []
