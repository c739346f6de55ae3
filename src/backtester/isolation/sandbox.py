"""The bubblewrap command that leaves a worker no network, and no files but those it needs."""

import os
import shutil
import subprocess
import sys
from collections.abc import Collection
from pathlib import Path

from backtester.core.errors import UsageError
from backtester.isolation.origin import library_folders

SYSTEM = ("/usr", "/lib", "/lib64", "/bin", "/etc/ld.so.cache", "/etc/alternatives")
KEPT_VARIABLES = ("LANG", "LC_", "TZ", "LD_LIBRARY_PATH", "OMP_", "OPENBLAS_", "MKL_")


def sandbox_command(files: Collection[Path], recipe: str = "docs/guides/isolation.md") -> list[str]:
    """Return the words to put before a command, so that it runs in a sandbox.

    Args:
        files: What it may read, beside the system's programs and this Python's libraries.
        recipe: The page to which an error points, for a container.

    Raises:
        UsageError: bubblewrap is not installed, or cannot make a sandbox here.
    """
    if (bwrap := shutil.which("bwrap")) is None:
        raise UsageError(
            "The sandbox needs bubblewrap, which is not installed. Install it (on Debian: apt "
            f"install bubblewrap), or run Probation in a container as {recipe} shows."
        )
    command = [bwrap, "--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    command += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--clearenv"]
    for name, value in os.environ.items():
        command += ["--setenv", name, value] if name.startswith(KEPT_VARIABLES) else []
    command += ["--setenv", "HOME", "/tmp", "--setenv", "PYTHONHASHSEED", "0"]
    for path in dict.fromkeys(map(str, (*SYSTEM, *_python(), *library_folders(), *files))):
        command += ["--ro-bind-try", path, path]
    # Keep the working folder if it exists inside, so that relative paths to the files work.
    is_inside = any(Path.cwd() in file.parents for file in files)
    command += ["--chdir", str(Path.cwd()) if is_inside else "/"]
    trial = subprocess.run(
        [*command, sys.executable, "-c", ""], capture_output=True, errors="replace"
    )
    if trial.returncode:
        raise UsageError(
            f"bubblewrap cannot make a sandbox here ({trial.stderr.strip()}). "
            f"Run Probation in a container instead, as {recipe} shows."
        )
    return command


def _python() -> list[Path]:
    """Return only Python's own folders, as a virtual environment may hold the user's project."""
    prefixes = map(Path, (sys.prefix, sys.base_prefix))
    return [prefix / part for prefix in prefixes for part in ("bin", "lib", "lib64", "pyvenv.cfg")]
