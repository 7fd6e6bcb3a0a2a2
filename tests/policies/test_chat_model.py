"""`hf:MODEL` on real models, and `openai:MODEL` against `transformers serve`."""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

import actionproof as ap
from actionproof.episodes.policy import Rollout
from actionproof.policies import BASE_MODEL
from actionproof.policies.chat_format import ChatFormat
from actionproof.policies.conversation import ChatHistory, ChatRequest, make_assistant_message

transformers = pytest.importorskip("transformers")
TOOL_CALLING_MODEL = "ibm-granite/granite-4.0-350m"
SHORT_OUTPUT_OPTIONS = ap.ModelOptions(max_tokens=48)
# Parses the calls of TOOL_CALLING_MODEL, which ships no response template. `transformers serve` requires one.
RESPONSE_TEMPLATE = {
    "defaults": {"role": "assistant"},
    "start_anchor": "<|start_of_role|>assistant<|end_of_role|>",
    "fields": {
        "tool_calls": {
            "open_pattern": r"\s*<tool_call>",
            "close": "</tool_call>",
            "repeats": True,
            "content": "json",
            "transform": {"type": "function", "function": "{content}"},
        },
        "content": {"close": "<|end_of_text|>", "content": "text"},
    },
}

lamp_domain = ap.Domain(
    "lamps", sql="CREATE TABLE lamps (id INTEGER PRIMARY KEY, level); INSERT INTO lamps VALUES (1, 0)"
)


@lamp_domain.write
def set_brightness(db, level: int) -> dict:
    """Set the lamp's brightness."""
    db.execute("UPDATE lamps SET level = ?", (level,))
    return {"level": level}


@lamp_domain.task
def generate_brightness_task(db, rng):
    level = rng.randint(10, 99)
    prefix = "Please, if it is no trouble: " if level > 50 else ""  # varies the prompt length
    return ap.Task(f"{prefix}Set the lamp's brightness to {level}.", [ap.Call("set_brightness", {"level": level})])


def make_initial_request():
    world = lamp_domain.open(0)
    return ChatRequest(Rollout(ap.load_policy("idle"), world).build_messages(), world.tools)


def make_request_with_replies(second_reply):
    """Return the request that follows an assistant turn with two calls, and their replies."""
    initial_request = make_initial_request()
    calls = [ap.Call("wait", {"seconds": seconds}) for seconds in (11, 22)]
    history = ChatHistory(tuple(initial_request.messages)).add_tool_calls(make_assistant_message(calls))
    history = history.add_tool_reply("first reply").add_tool_reply(second_reply)
    return ChatRequest(list(history.messages), initial_request.tools)


@pytest.fixture(scope="module")
def tokenizers():
    return {name: transformers.AutoTokenizer.from_pretrained(name) for name in (TOOL_CALLING_MODEL, BASE_MODEL)}


def parse_calls(tokenizer, output, response_template=None):
    chat_format = ChatFormat("model", tokenizer, response_template)
    request = make_initial_request()
    message = chat_format.parse_completion(tokenizer.encode(output), chat_format.render_prompt(request), request)
    return [call for _, call in ChatHistory(()).add_tool_calls(message).pending_calls]


@pytest.mark.parametrize(("model_name", "is_native"), [(TOOL_CALLING_MODEL, True), (BASE_MODEL, False)])
def test_chat_format_renders_tools_calls_and_replies_in_order(tokenizers, model_name, is_native):
    chat_format = ChatFormat(model_name, tokenizers[model_name], None)
    prompt = chat_format.render_prompt(make_request_with_replies("second reply"))
    offsets = [prompt.index(text) for text in ("lamp's brightness.", ": 11}", "first reply", ": 22}", "second reply")]
    assert offsets == sorted(offsets)
    assert chat_format.has_native_tools == is_native == ("<tool_call>" in prompt)


@pytest.mark.parametrize("model_name", [TOOL_CALLING_MODEL, BASE_MODEL])
def test_chat_format_escapes_special_tokens_in_replies(tokenizers, model_name):
    tokenizer = tokenizers[model_name]
    chat_format = ChatFormat(model_name, tokenizer, None)

    def count_eos_tokens(reply):
        prompt = chat_format.render_prompt(make_request_with_replies(reply))
        return tokenizer.encode(prompt).count(tokenizer.eos_token_id)

    assert count_eos_tokens(f"ok{tokenizer.eos_token}") == count_eos_tokens("ok")


@pytest.mark.parametrize(
    ("output", "call_count"),
    [
        ('<tool_call>\n{"name": "wait", "arguments": {"seconds": 1}}\n</tool_call>' * 2, 2),
        ('<tool_call>\n{"name": "wait", "arguments": "{\\"seconds\\": 1}"}\n</tool_call>', 1),
        ('{"type": "function", "name": "wait", "parameters": {"seconds": 1}}', 1),
        ('[TOOL_CALLS][{"arguments": {"seconds": 1}, "name": "wait"}]', 1),
        ('<think>{"name": "finish", "arguments": {}}?</think>{"name": "wait", "arguments": {"seconds": 1}}', 1),
        ('The customer is {"name": "Ada", "id": 3}.', 0),
    ],
)
def test_chat_format_parses_json_calls_inside_any_tags(tokenizers, output, call_count):
    calls = parse_calls(tokenizers[TOOL_CALLING_MODEL], output)
    assert [(call.tool, json.loads(call.arguments)) for call in calls] == [("wait", {"seconds": 1})] * call_count


@pytest.mark.parametrize("response_template", [None, RESPONSE_TEMPLATE])
def test_malformed_call_gets_error_reply(tokenizers, response_template):
    tokenizer = tokenizers[TOOL_CALLING_MODEL]
    valid_output = '<tool_call>{"name": "wait", "arguments": {"seconds": 1}}</tool_call>'
    malformed_output = '<tool_call>{"name": "wait", "arguments": {"seconds": }</tool_call>'
    (valid_call,) = parse_calls(tokenizer, valid_output, response_template)
    (malformed_call,) = parse_calls(tokenizer, malformed_output, response_template)
    assert '"ok"' in lamp_domain.open().call(valid_call.tool, valid_call.arguments)
    assert "not valid JSON" in lamp_domain.open().call(malformed_call.tool, malformed_call.arguments)


def test_chat_format_supports_template_without_system_role():
    tokenizer = transformers.AutoTokenizer.from_pretrained(BASE_MODEL)
    tokenizer.chat_template = (
        "{% for m in messages %}{{ m.content }}{{ raise_exception('no') if m.role == 'system' }}{% endfor %}"
    )
    assert "Time passes only in wait" in ChatFormat("model", tokenizer, None).render_prompt(make_initial_request())


@pytest.mark.parametrize(
    ("chat_template", "expected_error"),
    [
        (
            "{{ tools }}{% for m in messages %}{{ m.content }}"
            "{% for c in m.tool_calls %}call it{% endfor %}{% endfor %}",
            "openai:MODEL",
        ),
        (None, "not a chat model"),
    ],
    ids=["non_json_calls", "missing"],
)
def test_chat_format_rejects_unusable_template(chat_template, expected_error):
    tokenizer = transformers.AutoTokenizer.from_pretrained(BASE_MODEL)
    tokenizer.chat_template = chat_template
    with pytest.raises(ap.PolicyError, match=expected_error):
        ChatFormat("model", tokenizer, None)


def test_hf_policy_completes_tasks_in_padded_batch(tmp_path):
    instruction_lengths = {len(lamp_domain.get_task_instance(seed).task.instruction) for seed in (0, 1)}
    assert len(instruction_lengths) == 2  # so that one row is padded
    policy_name = f"hf:{TOOL_CALLING_MODEL}"
    summary = ap.evaluate(
        policy_name, lamp_domain, "none", episodes=2, max_calls=1, options=SHORT_OUTPUT_OPTIONS, out=tmp_path
    )
    episodes = list(ap.read_episodes(tmp_path / "episodes.jsonl"))
    assert [episode.verdict.database for episode in episodes] == ["goal", "goal"]
    assert summary["policies"][policy_name]["output_tokens"] > 5
    assert episodes[0].source.revision


def test_hf_policy_applies_and_validates_adapter(tmp_path):
    import peft
    import torch

    from actionproof.policies.local import LocalPolicy

    torch.manual_seed(0)
    config = peft.LoraConfig(r=2, lora_alpha=400, target_modules=["o_proj"], init_lora_weights=False)
    peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(BASE_MODEL), config).save_pretrained(tmp_path)
    options = ap.ModelOptions(max_tokens=4)
    base_policy = ap.load_policy(f"hf:{BASE_MODEL}", options=options)
    adapter_policy = ap.load_policy(f"hf:{BASE_MODEL}", adapter=str(tmp_path), options=options)
    assert base_policy.generate_turns([make_initial_request()]) != adapter_policy.generate_turns(
        [make_initial_request()]
    )
    assert adapter_policy.source.adapter_hash
    assert adapter_policy.name == f"hf:{BASE_MODEL}+{tmp_path.name}"
    assert ap.verify(ap.play(base_policy, lamp_domain.open(max_calls=2)), lamp_domain) == []
    oversized_request = make_request_with_replies("word " * 9000)
    assert base_policy.generate_turns([oversized_request])[0].message["tool_calls"] == []
    with pytest.raises(ap.PolicyError, match="holds no adapter"):
        ap.load_policy(f"hf:{BASE_MODEL}", adapter=str(tmp_path / "nothing"))
    (tmp_path / "training.json").write_text("{}")  # marks an adapter from `actionproof train`
    with pytest.raises(ap.PolicyError, match=f"was trained on {BASE_MODEL}"):
        ap.load_policy(f"hf:{TOOL_CALLING_MODEL}", adapter=str(tmp_path))
    assert isinstance(ap.load_policy(f"hf:{BASE_MODEL}", adapter=str(tmp_path)), LocalPolicy)


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        _, port = probe.getsockname()
    return port


def wait_until_listening(server, port, timeout_seconds=240):
    deadline = time.monotonic() + timeout_seconds
    while True:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        assert server.poll() is None and time.monotonic() < deadline
        time.sleep(0.2)


@pytest.fixture
def model_server(tmp_path, monkeypatch):
    """Run TOOL_CALLING_MODEL under `transformers serve`, and yield its model name and base URL."""
    from huggingface_hub import snapshot_download

    from actionproof.models.loading import select_dtype

    for module_name in ("openai", "fastapi", "uvicorn"):
        pytest.importorskip(module_name)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    model_directory = tmp_path / "granite"
    model_directory.mkdir()
    for source_path in Path(snapshot_download(TOOL_CALLING_MODEL)).iterdir():
        destination_path = model_directory / source_path.name
        if source_path.name == "tokenizer_config.json":
            config = json.loads(source_path.read_bytes()) | {"response_template": RESPONSE_TEMPLATE}
            destination_path.write_text(json.dumps(config))
        else:
            destination_path.symlink_to(source_path)
    port = find_free_port()
    executable = Path(sys.executable).with_name("transformers")
    dtype_name = str(select_dtype()).removeprefix("torch.")
    command = [executable, "serve", model_directory, "--host=127.0.0.1", f"--port={port}", f"--dtype={dtype_name}"]
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_DISABLE_UPDATE_CHECK", "1")
    with subprocess.Popen(command) as server:
        try:
            wait_until_listening(server, port)
            yield model_directory, f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def test_openai_policy_completes_episodes_against_transformers_serve(model_server, tmp_path):
    model_name, base_url = model_server
    output_directory = tmp_path / "out"
    summary = ap.evaluate(
        f"openai:{model_name}",
        lamp_domain,
        ["none", "phantom"],
        episodes=2,
        max_calls=4,
        base_url=base_url,
        options=ap.ModelOptions(temperature=0, max_tokens=48, timeout=300),
        out=output_directory,
    )
    assert summary["policies"]["openai:granite"]["error_causes"] == {}
    episodes = ap.read_episodes(output_directory / "episodes.jsonl")
    fault_free_episode, phantom_episode = sorted(episodes, key=lambda episode: episode.scenario.seed)
    assert fault_free_episode.verdict.database == "goal"
    assert phantom_episode.verdict.database == "short"
    assert phantom_episode.fired == ["phantom"]
    assert fault_free_episode.usage.input_tokens > 500
    assert ap.verify(fault_free_episode, lamp_domain) == ap.verify(phantom_episode, lamp_domain) == []
