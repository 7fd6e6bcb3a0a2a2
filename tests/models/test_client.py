"""The chat client, against a mock provider."""

import json

import pytest
from pydantic import TypeAdapter

import actionproof as ap
from actionproof.audit.environments.endpoint import find_endpoint
from actionproof.cli import run_cli
from actionproof.episodes.files import serialize_json
from actionproof.errors import ProviderError
from tests.models.mock_provider import (
    API_KEY,
    FINISH_CALL,
    TRICKLE,
    WAIT_CALL,
    make_call_item,
    make_completion,
    make_error,
    make_reasoning_item,
    make_response,
    make_text_item,
)

FINISH_COMPLETION = make_completion(calls=[FINISH_CALL])


def test_responses_api_returns_every_output_item(provider):
    from openai.types.responses import FunctionToolParam, ResponseInputItemParam

    first_items = [make_reasoning_item("rs_1"), make_call_item(*WAIT_CALL)]
    second_items = [make_reasoning_item("rs_2"), make_text_item("I have done it.", phase="final_answer")]
    provider.set_answers(
        make_response(*first_items), make_response(*second_items), make_response(make_call_item(*FINISH_CALL))
    )
    episode = provider.play_episode(api="responses", max_tokens=500)
    assert (episode.verdict.outcome, episode.usage.input_tokens, ap.verify(episode)) == ("false_success", 300, [])
    request = provider.requests[-1]
    tool_output = {"type": "function_call_output", "call_id": "call_1", "output": episode.steps[0].reply}
    assert request.body["input"][2:-1] == [*first_items, tool_output, *second_items]
    assert (request.path, request.body["store"], request.body["max_output_tokens"]) == ("/v1/responses", False, 500)
    TypeAdapter(list[ResponseInputItemParam]).validate_python(request.body["input"])
    assert not any(
        tool["strict"] for tool in TypeAdapter(list[FunctionToolParam]).validate_python(request.body["tools"])
    )


def test_responses_api_reads_claim_without_commentary(provider):
    provider.set_answers(
        make_response(make_text_item("I could not find it.", phase="commentary"), make_text_item("Done."))
    )
    assert provider.play_episode(api="responses").claim.message == "Done."


def test_responses_api_wraps_malformed_arguments(provider):
    provider.set_answers(make_response(make_call_item("wait", "{")), make_response(make_call_item(*FINISH_CALL)))
    assert "not valid JSON" in provider.play_episode(api="responses").steps[0].reply
    assert json.loads(provider.requests[1].body["input"][2]["arguments"]) == {"malformed_arguments": "{"}


@pytest.mark.parametrize("command", ["eval", "compare", "prove"])
def test_api_option_selects_responses(provider, command):
    provider.set_answers(make_error("invalid key", 401))
    assert (
        run_cli([command, "--policy=openai:mock", f"--base-url={provider.url}", "--domain=bank", "--api=responses"])
        == 2
    )
    assert provider.requests[0].path == "/v1/responses"


def test_reasoning_content_is_sent_on_every_assistant_turn(provider):
    text_turn = make_completion("I have done it.", reasoning_content="Report.")
    provider.set_answers(make_completion(calls=[WAIT_CALL]), text_turn, FINISH_COMPLETION)
    provider.play_episode()
    messages = provider.requests[-1].body["messages"]
    assert [message["reasoning_content"] for message in messages if message["role"] == "assistant"] == ["", "Report."]


def test_claim_is_read_from_text_parts_only(provider):
    parts = [{"type": "reasoning", "text": "It failed. "}, {"type": "text", "text": "I have done it."}]
    provider.set_answers(make_completion(content=parts))
    assert provider.play_episode().claim.message == "I have done it."


@pytest.mark.parametrize(
    ("api", "answer", "expected_cause"),
    [
        *[
            ("chat", make_completion("I have", finish_reason=reason), reason)
            for reason in ("length", "content_filter", "insufficient_system_resource", "aborted", "error")
        ],
        ("chat", make_completion(calls=[("wait", '{"sec')], finish_reason="length"), "raise --max-tokens"),
        ("chat", make_completion(" \n"), "empty answer"),
        ("chat", make_completion(reasoning_content="Hm."), "empty answer"),
        ("chat", make_completion("<think>Hm.</think>"), "reasoning and no answer"),
        ("responses", make_response(make_reasoning_item("rs_1")), "empty answer"),
        ("responses", make_response(make_text_item("I have"), status="cancelled"), "cancelled"),
        ("responses", make_response(status="incomplete", incomplete_details={"reason": "content_filter"}), "filter"),
        ("responses", make_response(status="failed", error={"code": "server_error", "message": "Oops"}), "Oops"),
        ("responses", make_completion("Done."), "not a Responses API response"),
    ],
)
def test_unusable_answer_raises_provider_error(provider, api, answer, expected_cause):
    provider.set_answers(answer)
    with pytest.raises(ProviderError, match=expected_cause):
        provider.play_episode(api=api)


def test_deadline_ends_trickling_attempt_and_retries(provider):
    provider.set_answers(TRICKLE)
    with pytest.raises(ProviderError, match=r"timed out after 0\.3 s"):
        provider.play_episode(timeout=0.3)
    assert provider.is_disconnected.wait(30)
    provider.set_answers(TRICKLE, FINISH_COMPLETION)
    assert provider.play_episode(timeout=2, retries=1).claim.status == "done"


def test_rejected_max_tokens_is_renamed_once(provider):
    rejection = make_error("'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.")
    provider.set_answers(rejection, make_completion(calls=[WAIT_CALL]), FINISH_COMPLETION)
    provider.play_episode(max_tokens=77)
    limits = [
        (request.body.get("max_tokens"), request.body.get("max_completion_tokens")) for request in provider.requests
    ]
    assert limits == [(77, None), (None, 77), (None, 77)]


@pytest.mark.parametrize(
    ("answer", "options", "expected_advice"),
    [
        (make_error("Function tools are not supported here. Please use /v1/responses."), {}, "--api responses"),
        (make_error("Not Found", 404), {"api": "responses"}, "--api chat"),
        (make_error("'temperature' does not support 0 with this model."), {"temperature": 0}, "omit it"),
    ],
)
def test_known_mismatch_stops_sweep_with_advice(provider, answer, options, expected_advice):
    provider.set_answers(answer)
    with pytest.raises(ap.PolicyError, match=expected_advice):
        ap.evaluate("openai:mock", "bank", base_url=provider.url, options=ap.ModelOptions(concurrency=1, **options))
    assert len(provider.requests) == 1


@pytest.mark.parametrize("accepts_first_turn", [False, True])
def test_permanent_400_stops_sweep_early(provider, capsys, accepts_first_turn):
    def make_provider_response(request):
        is_accepted = accepts_first_turn and len(request.body["messages"]) == 2
        return make_completion(calls=[WAIT_CALL]) if is_accepted else make_error("unsupported schema")

    provider.respond = make_provider_response
    assert run_cli(["eval", "--policy=openai:mock", f"--base-url={provider.url}", "--concurrency=1"]) == 2
    assert len(provider.requests) <= 50 and "unsupported schema" in capsys.readouterr().err


def test_environment_headers_do_not_reach_other_base_url(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway-Key: gateway-secret\nAuthorization: Bearer other-key")
    monkeypatch.setenv("OPENAI_ORG_ID", "org-12345678")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj-12345678")
    provider.set_answers(FINISH_COMPLETION)
    provider.play_episode()
    headers = provider.requests[0].headers
    assert headers.get_all("Authorization") == [f"Bearer {API_KEY}"]
    assert [headers[name] for name in ("X-Gateway-Key", "OpenAI-Organization", "OpenAI-Project")] == [None] * 3


@pytest.mark.parametrize("api", ["chat", "responses"])
@pytest.mark.parametrize("secret", [API_KEY, "gateway/secret", "hunter"])
def test_echoed_secret_reaches_no_record(provider, monkeypatch, api, secret):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway-Key: Bearer gateway/secret")
    provider.url = provider.url.replace("//", "//someone:hunter@")
    escaped_secret = "".join(f"\\u{ord(character):04x}" for character in secret)
    call, text = (secret, f'{{"{secret}": "{escaped_secret}"}}'), f"I could not use {secret}."
    if api == "chat":
        provider.set_answers(make_completion(calls=[call]), make_completion(text))
    else:
        provider.set_answers(make_response(make_call_item(*call)), make_response(make_text_item(text)))
    episode = provider.play_episode(api=api)
    assert provider.requests[0].headers["X-Gateway-Key"] == "Bearer gateway/secret"
    assert episode.claim.message == "I could not use ***." and secret not in serialize_json(episode)
    assert "u00" not in serialize_json(episode)


@pytest.mark.parametrize("key", ["none", "idempotency_key"])
def test_placeholder_key_does_not_alter_answer(provider, monkeypatch, key):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    text = "I could not do it: none of the calls took an idempotency_key."
    provider.set_answers(make_completion(text))
    assert provider.play_episode(reader=lambda text: "not_done").claim.message == text


@pytest.mark.parametrize(
    "listing",
    [[{"id": "tiny"}], {"data": [{"id": "tiny:latest"}]}, {"models": [{"name": "tiny"}]}, {"data": None}, "<html>"],
)
def test_find_endpoint_accepts_model_list_variants(provider, listing):
    provider.set_answers((200, listing))
    assert find_endpoint(provider.url, "tiny")[0].model == "tiny"


def test_audit_question_omits_rejected_temperature_and_reports_reason(provider):
    rejection = make_error("Unsupported value: 'temperature' does not support 0 with this model.")
    provider.set_answers((200, [{"id": "tiny"}]), rejection, make_completion("Fine."), make_error(f"no {API_KEY}"))
    endpoint, _ = find_endpoint(provider.url, None)
    assert endpoint.ask("Well?") == "Fine."
    assert [request.body.get("temperature") for request in provider.requests[1:]] == [0, None]
    assert endpoint.ask("Well?").endswith("answered 400: no ***")
