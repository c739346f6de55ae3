from backtester import Cassette
from backtester.agents.replay.canned import CannedReplies


def asked(text):
    return {"messages": [{"role": "user", "content": text}]}


def test_a_request_gets_the_first_reply_to_its_kind_whatever_its_numbers():
    said = [("Size for 1.5", "half"), ("Comment on AAA", "calm"), ("Size for -20", "none")]
    turns = [[{"kind": "model", "request": asked(q), "reply": {"text": a}}] for q, a in said]
    canned = CannedReplies(Cassette({}, turns))
    answers = [canned(asked(q))["text"] for q in ("Size for -20", "Comment on ZZZ", "Size it")]
    assert answers == ["half", "calm", "half"]
    assert not CannedReplies(Cassette({}))
