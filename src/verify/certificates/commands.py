"""Whether a command is the one that was certified."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from backtester import Agent, Command, Model, UsageError
from backtester.agents.model import called_elsewhere
from backtester.agents.sandbox.agent import Sandboxed, changed
from backtester.agents.sandbox.files import AgentFiles
from backtester.agents.session import ExternalAgent
from backtester.agents.turns import DayPhases
from backtester.core.paths import to_path
from verify.identity.documents import plain


def differences(document: Mapping[str, Any], given: object) -> Iterator[str]:
    """`given` is the Agent or its Command. For its folder, only the files can be compared."""
    inputs = document["inputs"]
    certified = inputs["agent"]["sandbox"]
    if isinstance(given, str | os.PathLike):
        folder = to_path(given).resolve()
        files = AgentFiles.listed(
            folder.parent if folder.is_file() else folder, [], certified["files"]
        )
        yield from changed("files", certified["files"], files.hashes)
        return
    agent = as_certified(document, given)
    assert isinstance(agent.decide, Sandboxed)
    yield from agent.decide.changes_from(certified)
    for name, value in plain(agent.terms).items():
        was = inputs["strategy"]["params"].get(name)
        # A command is not sent its prompt, so the one in its files is the one that counts.
        if value != was and name != "prompt_sha256":
            yield f"Its {name} is {value!r}, but the certified one is {was!r}."


def outside_differences(document: Mapping[str, Any], given: object) -> Iterator[str]:
    """Outside the sandbox, only its words are known. `given` is those, the Command or its Agent."""
    certified, words = document["inputs"]["strategy"], document["about"]["strategy"]
    command = given.decide if isinstance(given, Agent) else given
    if (command.name if isinstance(command, ExternalAgent) else command) != words:
        yield f"This is not the command that was certified, which is `{words}`."
    if isinstance(given, Agent) and plain(given.terms) != certified["params"]:
        yield other_terms(plain(given.terms), certified["params"])


def other_terms(terms: Mapping[str, Any], certified: Mapping[str, Any]) -> str:
    """Say which of an agent's terms have changed. Of the prompt and the tools there is a hash."""
    changes = [
        name.removesuffix("_sha256")
        if name.endswith("_sha256")
        else f"{name} ({terms.get(name)!r}, not {was!r})"
        for name, was in certified.items()
        if terms.get(name) != was
    ]
    what = " and its ".join(changes) or "terms"
    return f"The agent differs from the certified one in its {what}. Undo that, or verify it again."


def as_certified(document: Mapping[str, Any], given: object) -> Agent:
    """Return the Agent, with its certified files read. A bare Command gets the certified terms."""
    certified = document["inputs"]["agent"]["sandbox"]
    agent = agent_for(document, given) if isinstance(given, Command) else given
    if isinstance(agent, Agent) and isinstance(agent.decide, Sandboxed):
        return agent
    if not (isinstance(agent, Agent) and isinstance(agent.decide, Command)):
        raise UsageError("This certificate is a sandboxed command's. Give its Agent or Command.")
    return replace(agent, decide=Sandboxed.as_certified(agent.decide, certified))


def agent_for(document: Mapping[str, Any], command: Command) -> Agent:
    terms, certified = document["inputs"]["strategy"]["params"], document["inputs"]["agent"]
    return Agent(
        command,
        model=terms["model"] and Model(called_elsewhere, terms["model"], terms["sampling"]),
        profile=terms["profile"],
        every=terms["every"],
        phases=terms["phases"] and DayPhases(**terms["phases"]),
        max_tool_calls=certified["sandbox"]["max_tool_calls"],
    )
