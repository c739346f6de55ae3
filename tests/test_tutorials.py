"""Follow each tutorial as a new user would, from a clean install of the wheel.

`make test-manual` builds and installs the wheel, and names its scripts in CLEAN_INSTALL.
A block with a title is a file to save, or a diff to apply to it. A block of `sh` is run, and the
`text` after it is what it must print, in which `...` stands for anything.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest

from backtester.data.synthetic import random_walk
from helpers import ROOT
from sandbox_helpers import sandboxed

SCRIPTS = os.environ.get("CLEAN_INSTALL")
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.M | re.S)
OUTPUT = re.compile(r"\s*```text\n(.*?)^```$", re.M | re.S)

pytestmark = [
    pytest.mark.manual,
    pytest.mark.skipif(not SCRIPTS, reason="run by make test-manual"),
]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


def run(commands, folder):
    """Run with none of our own environment. Only the every-prefix pass is left out, for speed."""
    environment = {
        "PATH": os.pathsep.join([SCRIPTS, os.defpath]),
        "HOME": str(folder.parent / "home"),
        "COLUMNS": "100",
        "OMP_NUM_THREADS": "1",
        "PROBATION_SWEEP_SECONDS": "0",
    }
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
    return subprocess.run(["sh", "-ec", commands], cwd=folder, env=environment, **streams)


def assert_shows(shown, printed):
    """Spacing may differ, since lines wrap with the terminal. Progress shows on a slow machine."""
    printed = re.sub(r"^[A-Z][\w -]+: [\d,]+ of [\d,]+ .* to go\.$", "", printed, flags=re.M)
    parts = [re.escape("".join(part.split())) for part in shown.split("...")]
    assert re.fullmatch(".*".join(parts), "".join(printed.split())), printed


def apply(diff, file):
    old, new = ("".join(re.findall(rf"^\{sign}(.*\n)", diff, re.M)) for sign in "-+")
    assert file.read_text().count(old) == 1
    file.write_text(file.read_text().replace(old, new))


def follow(page, folder):
    """Return all the output that the page shows."""
    text, transcript = page.read_text(encoding="utf-8"), ""
    for block in BLOCK.finditer(text):
        language, title, body = block.groups()
        if title:
            assert f"`{title}`" in text[: block.start()].rpartition("```")[2]  # GitHub hides titles
            apply(body, folder / title) if language == "diff" else (folder / title).write_text(body)
        elif language == "sh":
            shown, done = OUTPUT.match(text, block.end())[1], run(body, folder)
            assert_shows(shown, done.stdout)
            is_finding = body.startswith("probation") and re.search("REJECT|gate refuses", shown)
            assert done.returncode == (1 if is_finding else 0)
            transcript += shown
    return transcript


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("script", "REJECT.*PASS.*Approved.*The gate refuses"),
        ("trading-agent", "REJECT.*PASS.*Approved.*The gate refuses"),
        pytest.param("coding-agent", "REJECT.*PASS.*looked at already.*Approved", marks=sandboxed),
    ],
    ids=["script", "trading-agent", "coding-agent"],
)
def test_a_tutorial_goes_from_a_finding_to_the_gate(name, steps, folder):
    assert re.search(steps, follow(ROOT / f"docs/tutorials/{name}.md", folder), re.S)


def test_the_readme_shows_a_real_finding(folder):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    (folder / "my_script.py").write_text((ROOT / "examples/my_script.py").read_text())
    prices = random_walk(500).set_index("timestamp").rename(columns=str.title)
    prices.to_csv(folder / "prices.csv", index_label="Date")
    done = run(re.search(r"^probation verify .*", readme, re.M)[0], folder)
    assert_shows(f"...{OUTPUT.search(readme)[1]}...", done.stdout)


def test_the_install_is_the_wheel_and_not_the_source_tree(folder):
    done = run("python -c 'import verify; print(verify.__file__)'", folder)
    assert Path(done.stdout.strip()).resolve().is_relative_to(Path(SCRIPTS).parent.resolve())
