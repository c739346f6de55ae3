"""Start an agent's program under bubblewrap, with the broker on a port of its own network."""

import contextlib
import json
import os
import shlex
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from backtester.agents.mcp.command import running
from backtester.agents.sandbox import entry
from backtester.agents.sandbox.files import AgentFiles
from backtester.agents.sandbox.workspace import Workspace
from backtester.agents.web import relay
from backtester.agents.web.server import HOST, Site
from backtester.core.errors import UsageError
from backtester.isolation.sandbox import SYSTEM, sandbox_command

# No other process shares the sandbox's network, so its port and token can be the same every turn.
PORT, TOKEN = 47_820, "sandbox"
SCRATCH, OURS = "/scratch", "/run/probation"
CERTIFICATES = Path("/etc/ssl/certs")  # an HTTP client may load these even if it needs none
PROJECTS = Path("/usr/src")  # where containers keep a user's code and data


class Jail:
    def __init__(
        self, files: AgentFiles, workspace: Workspace, command: Sequence[str], attach: Path
    ) -> None:
        self._files, self._workspace, self._command = files, workspace, command
        self._python = str(Path(sys.executable).resolve())
        needed = [path for path in files.libraries if not any(map(path.is_relative_to, SYSTEM))]
        needed += [path for path in files.libraries if files.folder in path.parents]
        words = sandbox_command([*needed, CERTIFICATES], recipe="docs/guides/sandbox.md")
        shown = [Path(words[at + 1]) for at, word in enumerate(words) if word == "--ro-bind-try"]
        if PROJECTS.is_dir() and not any(path.is_relative_to(PROJECTS) for path in shown):
            words += [] if files.folder.is_relative_to(PROJECTS) else ["--tmpfs", str(PROJECTS)]
        words += ["--bind", str(workspace.folder), str(files.folder)]
        words += ["--bind", str(workspace.scratch), SCRATCH]
        # The copy of the folder covers whatever was shown within it.
        self._inside = [p for p in shown if files.folder in p.parents and p.exists()]
        words += [word for path in self._inside for word in ("--ro-bind", str(path), str(path))]
        words += self._our_files(attach, shown)
        for path in files.covered:
            holders = self._inside if path.is_relative_to(files.folder) else shown
            for holder in holders:
                if path.is_relative_to(holder.resolve()):
                    place = str(holder / path.relative_to(holder.resolve()))
                    words += (
                        ["--tmpfs", place] if path.is_dir() else ["--ro-bind", os.devnull, place]
                    )
        self._words = words

    def _our_files(self, attach: Path, shown: list[Path]) -> list[str]:
        """Return the words that give the sandbox the stdio relay, and the name localhost."""
        ours = self._workspace.root / "ours"
        (ours / "bin").mkdir(parents=True, exist_ok=True)
        address = json.dumps({"format": relay.FORMAT, "url": f"http://{HOST}:{PORT}/{TOKEN}/mcp"})
        script = shlex.join([self._python, "-IS", f"{OURS}/relay.py", f"{OURS}/attach"])
        for name, text in {
            "attach": address,
            "hosts": f"{HOST} localhost\n",
            "bin/probation": f"#!/bin/sh\nexec {script}\n",
            "relay.py": Path(relay.__file__).read_text(encoding="utf-8"),
            "entry.py": Path(entry.__file__).read_text(encoding="utf-8"),
        }.items():
            (ours / name).write_text(text, encoding="utf-8")
        (ours / "bin/probation").chmod(0o700)
        words = ["--ro-bind", str(ours), OURS, "--ro-bind", str(ours / "hosts"), "/etc/hosts"]
        # An agent's config may give the full path of our command, or run it with its own Python.
        if (installed := Path(sys.executable).with_name("probation")).is_file():
            words += ["--ro-bind", str(ours / "bin/probation"), str(installed)]
        if attach.parent == self._files.folder:
            with contextlib.suppress(FileExistsError):
                (self._workspace.folder / attach.name).symlink_to(f"{OURS}/attach")
        elif not any(map(attach.is_relative_to, [self._files.folder, *shown])):
            words += ["--symlink", f"{OURS}/attach", str(attach)]
        return words

    @contextlib.contextmanager
    def started(
        self, site: Site, given: Mapping[str, str], is_quiet: bool
    ) -> Iterator["subprocess.Popen[bytes]"]:
        """Run the program within this block, with `site` served to it."""
        self._require_mount_points()
        folders = [f"{OURS}/bin", Path(self._command[0]).parent, Path(sys.executable).parent]
        variables = {
            "PATH": os.pathsep.join(map(str, [*folders, "/usr/local/bin", "/usr/bin", "/bin"])),
            **dict.fromkeys(("HOME", "PROBATION_SCRATCH"), SCRATCH),
            "USER": "agent",
            **given,
            **site.variables(PORT),
        }
        words = [word for pair in variables.items() for word in ("--setenv", *pair)]
        ours, theirs = socket.socketpair()
        words += [self._python, "-IS", f"{OURS}/entry.py", str(theirs.fileno()), str(PORT)]
        words += [str(self._files.folder), *self._command]
        # Inside, bubblewrap's own environment can be read in /proc, and so could a file that was
        # given as stdout. So it gets an empty environment and a pipe.
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with contextlib.ExitStack() as stack, ours, theirs:
            echo = threading.Thread(target=lambda: _echo(process.stdout, is_quiet), daemon=True)
            stack.callback(lambda: echo.join() if echo.is_alive() else None)
            command = [*self._words, *words]
            process = stack.enter_context(
                running(command, {}, pass_fds=[theirs.fileno()], **output)
            )
            echo.start()
            theirs.close()
            if not (listeners := socket.recv_fds(ours, 1, 1)[1]):
                raise UsageError(
                    "bubblewrap could not start the sandbox, and has printed why. Run Probation "
                    "in a container instead, as docs/guides/sandbox.md shows."
                )
            with site.serving(socket.socket(fileno=listeners[0])):
                yield process

    def _require_mount_points(self) -> None:
        """bubblewrap would follow a link that the agent had put in the place of a library."""
        copy = self._workspace.folder.resolve()
        for library in self._inside:
            if (place := copy / library.relative_to(self._files.folder)).resolve() != place:
                raise UsageError(f"The agent has put a link in the place of {library}.")


def _echo(output: IO[bytes] | None, is_quiet: bool) -> None:
    assert output is not None
    with output:
        for line in iter(lambda: output.readline(2**16), b""):
            with contextlib.suppress(OSError, ValueError):  # our stderr is closed
                sys.stderr.write("" if is_quiet else line.decode(errors="replace"))
