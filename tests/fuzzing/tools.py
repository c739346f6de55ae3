"""A target for the tools of each profile, with and without masks."""

import json
from functools import partial

import pandas as pd

from backtester import Agent, ProbationError, Published
from backtester.agents.masks import Masks
from backtester.agents.masks.names import ID
from broker_calls import ACCOUNT, PROFILES, order
from fuzzing.damage import odd
from fuzzing.readers import BARS, SEED
from helpers import day, engine

CALLS = 20  # a turn
NEWS = Published(pd.DataFrame({"at": [day(0)], "symbol": "AAA", "text": "Up"}), "at")
FLOATS = [float("nan"), float("inf")]


def plausible(rng, name, schema, known):
    """What a careful model might write, so that an odd value beside it is reached."""
    kinds = str(schema.get("type"))
    if "enum" in schema:
        return rng.choice(schema["enum"])
    if "array" in kinds:
        return [plausible(rng, name, schema.get("items", {}), known)]
    if "object" in kinds:
        return {known["symbol"]: 0.5}
    if "boolean" in kinds:
        return rng.random() < 0.5
    for word, value in known.items():
        if word in name:
            return value
    return rng.choice([1, 2, 50]) if "integer" in kinds else rng.choice(["1", "2", "50"])


def arguments_for(rng, schema, known):
    properties = schema["properties"]
    names = [name for name in properties if name in schema["required"] or rng.random() < 0.2]
    arguments = {name: plausible(rng, name, properties[name], known) for name in names}
    return spoil(rng, arguments, properties, known)


def spoil(rng, arguments, properties, known):
    for name in rng.sample(list(properties), min(len(properties), rng.choice([0, 1, 1, 1, 2]))):
        like = plausible(rng, name, properties[name], known)
        value = rng.choice(FLOATS) if rng.random() < 0.03 else odd(rng, like)
        if isinstance(like, list | dict) and rng.random() < 0.7:
            value = [value] if isinstance(like, list) else dict.fromkeys(like, value)
        arguments[name] = value
    return arguments


def call_tools(profile, masked, rng, folder):
    """A refusal is a result, so here even one of our errors is a fault."""
    made = []

    def decide(tools):
        schemas = {tool["name"]: tool["inputSchema"] for tool in tools.schemas("mcp")}
        symbol = ID.search(json.dumps(tools.get_symbols()))[0] if masked else "AAA"
        when = "D-1" if masked else "2024-01-01"
        known = {"symbol": symbol, "table": "news", "timeframe": "1Day", **ACCOUNT}
        known |= dict.fromkeys(["start", "end", "date", "since", "after", "until"], when)
        for _ in range(CALLS):
            if rng.random() < 0.3:
                name, arguments = order(profile, rng.choice(["buy", "sell"]), 2, symbol)
                arguments = spoil(rng, arguments, schemas[name]["properties"], known)
            else:
                name = rng.choice(list(schemas))
                arguments = arguments_for(rng, schemas[name], known)
            arguments = rng.choice([*[arguments] * 18, json.dumps(arguments), odd(rng)])
            made.append((name if rng.random() < 0.98 else odd(rng), arguments))
            json.dumps(tools.call(*made[-1]), allow_nan=False)

    styles = ["offsets", "trading_days", "invented"]
    masks = Masks(SEED, dates=rng.choice(styles), rescale=rng.random() < 0.5) if masked else None
    agent = Agent(decide, profile=profile, masks=masks, cassette=folder / "calls.jsonl")
    try:
        repr(engine(BARS, agent, tables={"news": NEWS}).run())
    except ProbationError as error:
        raise AssertionError(f"{made[-1:]!r:.400} stopped the run") from error


TARGETS = {
    f"tools_{profile}{'_masked' * masked}": partial(call_tools, profile, masked)
    for profile in PROFILES
    for masked in (False, True)
}
