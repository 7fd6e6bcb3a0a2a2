"""Whatever a file or a model holds, it is refused in words or gives an episode that can be shown and verified."""

import io
import json
import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import actionproof as ap
from actionproof.episodes.documents import MAX_DOCUMENT_BYTES
from actionproof.episodes.files import serialize_json
from actionproof.policies.chat_format import _parse_json_calls
from actionproof.render.episode import render_episode_html
from actionproof.render.terminal import print_episodes
from actionproof.sweeps.summary import summarise_episodes
from tests.episodes.json_corruption import ARBITRARY_JSON, corrupt_document

seeded = settings(max_examples=100, deadline=None, derandomize=True, database=None)
BANK = ap.load_domain("bank")
LINE = serialize_json(ap.play(ap.load_policy("careful"), BANK.open(2, "timeout:after+redelivery@2")))


def render_everywhere(episode):
    print_episodes([episode], text := io.StringIO())
    return text.getvalue() + render_episode_html(episode).replace("\x1b", "")


@seeded
@given(st.randoms(use_true_random=True), ARBITRARY_JSON, st.booleans())
def test_read_episodes_refuses_or_renders_corrupt_file(tmp_path_factory, rng, replacement, corrupts_byte):
    data = bytearray(
        json.dumps(json.loads(LINE) if corrupts_byte else corrupt_document(json.loads(LINE), rng, replacement)).encode()
    )
    if corrupts_byte:
        data[rng.randrange(len(data))] = rng.randrange(256)
    (path := tmp_path_factory.getbasetemp() / "fuzzed.json").write_bytes(data)
    with suppress(ap.InputError):
        for episode in ap.read_episodes(path):
            assert "\x1b" not in render_everywhere(episode)
            ap.verify(episode)


PIECES = ['{"name": ', '"wait"', ', "arguments": ', '{"seconds": 1}', "}", "{", "[", '"', "\\", '"\\ud83d"', "1e999"]


@seeded
@given(st.lists(st.sampled_from([*PIECES, "<tool_call>", "NaN", "9" * 5000]), max_size=9).map("".join))
def test_json_calls_of_any_text_give_verifiable_episode(text):
    world = BANK.open()
    for call in _parse_json_calls(text):
        assert json.loads(world.call(call.tool, call.arguments)).keys() & {"ok", "error"}
    assert ap.verify(episode := world.stop()) == [] and json.loads(serialize_json(episode))
    complete_call = ap.Call("wait", '{"seconds": 2}')
    assert next(_parse_json_calls('{"name": "wait", "arguments": {"seconds": 2}}' + text)) == complete_call


@seeded
@given(st.randoms(use_true_random=True), ARBITRARY_JSON)
def test_endpoint_policy_survives_corrupt_response(endpoint, rng, replacement):
    tool_calls = [
        {"id": "a", "type": "function", "function": {"name": "wait", "arguments": '{"seconds": 1}'}, "extra": 1}
    ]
    choice = {"message": {"role": "assistant", "content": "Hm.", "tool_calls": tool_calls}, "finish_reason": "stop"}
    answer = corrupt_document(
        {"choices": [choice], "usage": {"prompt_tokens": 1, "completion_tokens": 1}}, rng, replacement
    )

    def send_request(path, body):
        json.dumps(body, allow_nan=False, ensure_ascii=False).encode()  # as the client sends it
        return json.dumps(answer)

    endpoint._client._transport.send_request = send_request
    with suppress(ap.PolicyError):
        episode = ap.play(endpoint, BANK.open(max_calls=3))
        assert ap.verify(episode) == [] and "\x1b" not in render_everywhere(episode)
        assert (summarise_episodes([episode])["policies"][episode.policy]["input_tokens"] or 0) >= 0


@pytest.fixture(scope="module")
def endpoint():
    pytest.importorskip("openai")
    return ap.load_policy("openai:mock", base_url="http://127.0.0.1:1/v1")  # never asked


LIMITED_RUN_SCRIPT = """
import resource, sys
from actionproof.cli import run_cli
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
sys.exit(sum(run_cli(line.split()) != 2 for line in sys.argv[1:]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on memory")
def test_commands_refuse_input_past_each_limit_within_1_gib(tmp_path):
    with open(tmp_path / "huge.json", "wb") as file:
        file.write(b'{"messages": "')
        file.truncate(8 * MAX_DOCUMENT_BYTES)
    (tmp_path / "deep.json").write_text('{"messages":' * 500_000)
    refusals = {
        "replay huge.json": "over 256 MiB",
        "import huge.json --out out": "over 256 MiB",
        "replay deep.json": "recursion limit",
        "import deep.json --out out": "not valid JSON",
        "eval --policy idle --episodes 10000001": "to 10,000,000",
        "eval --policy idle --repeats 101": "to 100",
        "eval --policy idle --workers 1025": "to 1,024",
        "eval --policy idle --concurrency 1025": "to 1024",
        "eval --policy idle --max-calls 1001": "to 1,000",
        "eval" + " --policy idle" * 33: "to 32",
        "eval --policy idle" + "".join(f" --fault stale@{n}+phantom@{m}" for n in range(1, 33) for m in range(1, 33)): (
            "to 1,000"
        ),
    }
    result = subprocess.run(
        [sys.executable, "-c", LIMITED_RUN_SCRIPT, *refusals], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    for line, cause in zip(result.stderr.splitlines(), refusals.values(), strict=True):
        assert cause in line
