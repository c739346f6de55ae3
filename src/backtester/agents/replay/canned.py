"""Answer a model's requests from a recording, in a run on other bars."""

import json
import re
from bisect import bisect_left
from itertools import takewhile
from operator import eq

from backtester.agents.replay.cassette import Cassette
from backtester.agents.tools.spec import Json


class CannedReplies:
    """Gives each request the first recorded reply to the one that is worded most like it.

    Numbers are ignored, so the reply has the form that the agent expects, but no view of prices.
    """

    def __init__(self, cassette: Cassette) -> None:
        calls = [call for turn in cassette.turns for call in turn if call["kind"] == "model"]
        self._replies = {_wording(call["request"]): call["reply"] for call in reversed(calls)}
        self._wordings = sorted(self._replies)

    def __bool__(self) -> bool:
        return bool(self._replies)

    def __call__(self, request: Json) -> Json:
        wording = _wording(request)
        at = bisect_left(self._wordings, wording)
        neighbours = self._wordings[max(at - 1, 0) : at + 1]
        shared = {other: sum(takewhile(bool, map(eq, other, wording))) for other in neighbours}
        nearest = wording if wording in shared else max(shared, key=shared.__getitem__)
        return dict(json.loads(json.dumps(self._replies[nearest])))


def _wording(request: Json) -> str:
    return re.sub(r"[\W\d]+", "", json.dumps(request, ensure_ascii=False))
