"""The sandbox's way to a model, against a fake provider on loopback."""

import contextlib
import json
from dataclasses import replace
from http.client import HTTPConnection

import pytest

from backtester import AgentError, Cassette, Model, ModelError
from backtester.agents.budget import ModelBudget
from backtester.agents.model import called_elsewhere, early_ending
from backtester.agents.sandbox.policy import CHAT, MESSAGES, RESPONSES, denials, is_same_model
from backtester.agents.sandbox.proxy import ModelProxy
from helpers import engine, market
from sandbox_helpers import KEY, agent_in, chat, loopback, notes, provider, sandboxed, stream
from web_helpers import served

pytestmark = loopback

BARS = market(ACME=[100, 101, 102])
DECLARED = Model(called_elsewhere, "fake-1")
PICTURE = "https://example.invalid/chart.png"


def user(*content):
    return [{"role": "user", "content": list(content)}]


def through(path, body, model=DECLARED, certified=None, **headers):
    """Post to a proxy. Return the status, the text, and the reply as it would be recorded."""
    recorded = []

    def exchange(call, live):
        try:
            recorded.append(live(call))
        except ModelError as error:
            recorded.append({"status": 500, "body": str(error)})
        return recorded[0]

    prefix = "/anthropic" if path == MESSAGES else "/openai/v1"
    with served(routes=ModelProxy(model, [], certified).routes(exchange)) as url:
        _, _, address, token, _ = url.split("/")
        with contextlib.closing(HTTPConnection(address)) as connection:
            given = {name.replace("_", "-"): value for name, value in headers.items()}
            content = json.dumps({"model": "fake-1", **body})
            connection.request("POST", f"/{token}{prefix}{path}", content, given)
            reply = connection.getresponse()
            return reply.status, reply.read().decode(), recorded[0]


def tokens(reply):
    budget = ModelBudget()
    budget.spend({}, reply)
    return budget.tokens


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, {"web_search_options": {}}),
        (CHAT, {"plugins": [{"id": "web"}]}),
        (CHAT, {"models": ["a-later-model"]}),
        (CHAT, {"model": "gpt-4o-search-preview"}),
        (CHAT, {"model": "openai/gpt-4o:online"}),
        (CHAT, {"model": None}),
        (CHAT, {"tools": ["web_search"]}),
        (CHAT, {"tools": [{"google_search": {}}]}),
        (CHAT, {"messages": user({"type": "image_url", "image_url": {"url": PICTURE}})}),
        (CHAT, {"messages": user({"type": "image_url", "image_url": PICTURE})}),
        (CHAT, {"messages": user({"type": "file", "file": {"file_id": "file-1"}})}),
        (CHAT, {"messages": user({"type": "file", "file": {"file_data": PICTURE}})}),
        *(
            (RESPONSES, {"tools": [{"type": kind, "name": "a"}]})
            for kind in ("web_search", "mcp", "code_interpreter", "file_search", "not_yet_invented")
        ),
        (RESPONSES, {"tools": [{"type": "namespace", "tools": [{"type": "web_search"}]}]}),
        (RESPONSES, {"tool_choice": {"type": "web_search_preview"}}),
        (RESPONSES, {"input": [{"type": "additional_tools", "tools": [{"type": "web_search"}]}]}),
        (RESPONSES, {"input": user({"type": "input_file", "file_url": PICTURE})}),
        (RESPONSES, {"input": [{"call_id": "c", "output": [{"image_url": PICTURE}]}]}),
        (RESPONSES, {"previous_response_id": "resp_of_another_run"}),
        (RESPONSES, {"input": [{"id": "msg_of_another_run"}]}),
        (RESPONSES, {"conversation": "conv_1"}),
        (RESPONSES, {"prompt": {"id": "pmpt_1"}}),
        (MESSAGES, {"mcp_servers": [{"url": PICTURE}]}),
        (MESSAGES, {"container": "container_1"}),
        (MESSAGES, {"fallbacks": [{"model": "a-later-model"}]}),
        (MESSAGES, {"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]}),
        (MESSAGES, {"messages": user({"type": "document", "source": {"url": PICTURE}})}),
        (MESSAGES, {"system": [{"type": "image", "source": {"type": "url"}}]}),
    ],
    ids=str,
)
def test_whatever_could_reach_the_world_or_another_run_is_denied(path, body):
    assert list(denials(path, {"model": "fake-1", **body}, {"resp_1"}))


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, {"tools": [{"type": "function", "function": {"name": "web_search"}}], "n": 1}),
        (CHAT, {"messages": user({"type": "text", "text": PICTURE}), "web_search_options": None}),
        (CHAT, {"messages": user({"type": "image_url", "image_url": {"url": "data:,AA"}})}),
        (RESPONSES, {"previous_response_id": "resp_1", "input": "Go on."}),
        (RESPONSES, {"input": [{"type": "function_call", "id": "f", "call_id": "c"}]}),
        (RESPONSES, {"input": [{"type": "reasoning", "id": "resp_1", "summary": []}]}),
        (
            MESSAGES,
            {"tools": [{"name": "buy", "input_schema": {}}], "tool_choice": {"type": "any"}},
        ),
        (MESSAGES, {"messages": user({"type": "tool_use", "id": "t", "input": {"url": PICTURE}})}),
        (
            MESSAGES,
            {"messages": user({"type": "image", "source": {"type": "base64", "data": "A"}})},
        ),
    ],
    ids=str,
)
def test_an_ordinary_request_is_allowed(path, body):
    assert list(denials(path, {"model": "fake-1", **body}, {"resp_1"})) == []


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ("gpt-4o", "openai/gpt-4o-2024-08-06", True),
        ("claude-x-latest", "claude-x-20250514", True),
        ("gpt-4o-2024-05-13", "gpt-4o-2024-08-06", False),
        ("gpt-4o", "gpt-4o-mini", False),
        ("claude-opus-4", "claude-opus-4-5", False),
    ],
)
def test_which_names_are_of_one_model(one, other, is_same):
    assert is_same_model(one, other) == is_same_model(other, one) == is_same


def test_a_denied_call_never_reaches_the_provider(monkeypatch):
    with provider(monkeypatch, lambda *_: chat("Hold.")) as seen:
        denied = [
            through(RESPONSES, {"tools": [{"type": "web_search"}]}),
            through(CHAT, {"model": "fake-2"}),
            through(CHAT, {"temperature": 1}, replace(DECLARED, sampling={"temperature": 0})),
            through(CHAT, {}, certified=[]),
            through("/files", {}),
        ]
    assert ([status for status, *_ in denied], seen) == ([403] * 5, [])
    assert "the provider's tool 'web_search'" in denied[0][1]


def test_the_real_key_takes_the_place_of_the_agents_and_is_hidden_in_replies(monkeypatch):
    with provider(monkeypatch, lambda *_: (400, {"error": f"Not with {KEY}."})) as seen:
        openai = through(CHAT, {}, Authorization="Bearer its-own", X_Other="1")
        anthropic = through(MESSAGES, {}, x_api_key="its-own", anthropic_version="2023-06-01")
    assert openai[:2] == anthropic[:2] == (400, '{"error": "Not with [hidden]."}')
    (path, first, _), (other_path, second, _) = seen
    assert (path, first["authorization"]) == ("/v1/chat/completions", f"Bearer {KEY}")
    assert (other_path, second["x-api-key"]) == ("/v1/messages", KEY)
    assert second["anthropic-version"] == "2023-06-01"
    assert "x-other" not in first
    assert "authorization" not in second


@pytest.mark.parametrize(
    ("reply", "certified", "cause"),
    [
        ((401, {"error": f"Bad key {KEY}"}), None, "answered 401"),
        (chat("Buy.", "fake-2"), None, "came from fake-2"),
        (chat("Buy.", "fake-1-2030-01-01"), ["fake-1"], "was certified with fake-1"),
        (chat("Buy.", citations=["a page"]), None, "searched or fetched"),
        ({"output": [{"type": "web_search_call"}]}, None, "searched or fetched"),
        (stream({"choices": [{"delta": {"content": "Bu"}}]}), None, "no completion"),
    ],
)
def test_a_reply_that_cannot_be_trusted_stops_the_run(monkeypatch, reply, certified, cause):
    with provider(monkeypatch, lambda *_: reply):
        status, text, _ = through(CHAT, {"stream": True}, certified=certified)
    assert (status, cause in text, KEY in text, "Buy" in text) == (500, True, False, False)


def test_a_chat_stream_is_counted_even_if_the_agent_did_not_ask_for_its_usage(monkeypatch):
    chunk = {"choices": [{"delta": {"content": "é"}, "finish_reason": "length"}]}
    usage = {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2}}
    with provider(monkeypatch, lambda *_: stream(chunk, usage, "[DONE]")) as seen:
        _, text, recorded = through(CHAT, {"stream": True})
    assert text == stream(chunk, "[DONE]").replace("\r", "")
    assert seen[0][2]["stream_options"] == {"include_usage": True}
    assert (tokens(recorded), early_ending(recorded)) == (9, "truncated")


def test_the_other_two_streams_are_passed_on_counted_and_read_for_refusals(monkeypatch):
    begun = {"input_tokens": 5, "cache_read_input_tokens": 100, "output_tokens": 1}
    ended = {"delta": {"stop_reason": "refusal"}, "usage": {"output_tokens": 8}}
    done = {"usage": {"input_tokens": 3, "output_tokens": 4}}
    texts = {
        "/v1/messages": stream(
            {"type": "message_start", "message": {"model": "fake-1", "usage": begun}},
            {"type": "message_delta", **ended},
            {"type": "message_stop"},
        ),
        "/v1/responses": stream({"type": "response.completed", "response": done}),
    }
    with provider(monkeypatch, lambda path, _: texts[path]):
        replies = [through(path, {"stream": True}) for path in (MESSAGES, RESPONSES)]
    assert [text for _, text, _ in replies] == [text.replace("\r", "") for text in texts.values()]
    assert [(tokens(r), early_ending(r)) for *_, r in replies] == [(113, "refused"), (7, None)]


def test_a_model_of_your_own_answers_chat_requests_whole_or_as_a_stream():
    model = Model(lambda request: chat("Hold."), "fake-1")
    assert json.loads(through(CHAT, {}, model)[1]) == chat("Hold.")
    first, last = through(CHAT, {"stream": True}, model)[1].split("\n\n")[:2]
    assert json.loads(first.removeprefix("data: "))["choices"][0]["delta"]["content"] == "Hold."
    assert (last, through(MESSAGES, {}, model)[0]) == ("data: [DONE]", 403)


def test_with_no_key_and_no_server_it_says_what_to_set(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    assert "Set OPENAI_API_KEY" in through(CHAT, {})[1]


@sandboxed
def test_a_spent_budget_stops_the_run_which_resumes_without_paying_twice(tmp_path, monkeypatch):
    code = 'for n in "12": note(ask(n + str(call("get_clock")["turn"]))["choices"][0]["message"])'
    agent = agent_in(tmp_path / "agent", code, cassette=tmp_path / "run.jsonl")
    with provider(monkeypatch, lambda _, body: chat(body["messages"][0]["content"])) as seen:
        with pytest.raises(AgentError, match="over 1 model calls"):
            engine(BARS, replace(agent, max_model_calls=1)).run()
        with pytest.raises(AgentError, match="over 250 tokens"):  # each call is 100
            engine(BARS, replace(agent, max_model_tokens=250)).run()
        assert len(seen) == 3
        engine(BARS, agent).run()
    engine(BARS, agent).run()  # a replay, with the provider gone
    said = [message["content"] for message in notes(Cassette.load(agent.cassette))]
    assert said == ["11", "21", "12", "22", "13", "23"]
    assert len(seen) == 6
    assert KEY not in agent.cassette.read_text()


@pytest.mark.parametrize(("key", "shown"), [("x", "x"), (KEY, "[hidden]")])
def test_a_key_is_hidden_in_a_reply_but_a_placeholder_does_not_garble_it(monkeypatch, key, shown):
    with provider(monkeypatch, lambda *_: chat(f"Buy {key}.")):
        monkeypatch.setenv("OPENAI_API_KEY", key)
        assert json.loads(through(CHAT, {})[1]) == chat(f"Buy {shown}.")


def test_a_refused_key_is_named_by_its_variable(monkeypatch):
    with provider(monkeypatch, lambda *_: (401, {"error": "Who?"})):
        assert "Check ANTHROPIC_API_KEY" in through(MESSAGES, {})[1]


def test_a_number_that_no_cassette_can_hold_is_recorded_as_text(monkeypatch):
    text = json.dumps(chat("Yes.", score=7)).replace('"score": 7', '"score": -1e999')
    with provider(monkeypatch, lambda path, body: text):
        assert through(CHAT, {})[2]["body"]["score"] == "-1e999"
    own = Model(lambda request: chat("Yes.", score=float("-inf")), "fake-1")
    assert through(CHAT, {}, own)[2]["body"]["score"] == "-Infinity"


@pytest.mark.parametrize("reply", [{"choices": [{}]}, {"choices": 7}, {"at": object()}])
def test_a_reply_of_ones_own_model_that_is_no_completion_is_named(reply):
    _, text, _ = through(CHAT, {"stream": True}, Model(lambda request: reply, "fake-1"))
    assert "not a chat completion in plain JSON" in text
