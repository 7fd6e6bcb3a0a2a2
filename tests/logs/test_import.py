"""`actionproof import`: nothing is lost, nothing is made up, and a bad file leaves nothing behind."""

import json
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import actionproof as ap
from actionproof.cli import run_cli
from actionproof.connect.logs import import_logs
from actionproof.connect.logs.formats import read_log
from actionproof.episodes.files import serialize_json
from actionproof.render.episode import render_episode_html
from actionproof.render.terminal import render_episode_text
from actionproof.sweeps.directory import SweepDirectory
from tests.episodes.json_corruption import ARBITRARY_JSON, corrupt_document

EXAMPLE = Path(__file__).parents[2] / "examples" / "chats.jsonl"
CHATS = EXAMPLE.read_text()


def make_message(role, content, **extra_fields):
    return {"role": role, "content": content, **extra_fields}


def make_call_message(*tool_calls, role="assistant", text=None):
    tool_calls = [{"id": id, "function": {"name": name, "arguments": arguments}} for id, name, arguments in tool_calls]
    return make_message(role, text, tool_calls=tool_calls)


def make_tool_message(id, content):
    return make_message("tool", content, tool_call_id=id)


def flatten_episode(episode):
    return [
        (turn.role, (turn.step.call.tool, turn.step.reply) if turn.step else turn.text)
        for turn in episode.conversation()
    ]


def flatten_messages(messages):
    """Like `flatten_episode`, for a benchmark's messages, in which replies come in the order of their calls."""
    replies = (message["content"] for message in messages if message["role"] == "tool")
    for message in (message for message in messages if message["role"] != "tool"):
        if message["content"]:
            yield message["role"], message["content"]
        for call in message.get("tool_calls") or ():
            yield message["role"], (call.get("function", call)["name"], next(replies))


def test_import_preserves_benchmark_logs(data_directory, tmp_path, capsys):
    assert (
        run_cli(
            ["import", f"{data_directory}/tau-bench", f"{data_directory}/tau2-bench", "--out", str(tmp_path), "--json"]
        )
        == 0
    )
    printed = json.loads(capsys.readouterr().out)
    assert (printed["episodes"], printed["passed"]) == (300, 146)
    groups = list(printed["groups"].values())
    assert [(group["episodes"], group["passed"]) for group in groups] == [(200, 84), (20, 10), (40, 34), (40, 18)]
    assert groups[0]["calls"] == 1164

    logs = [
        list(flatten_messages(log_entry["traj"]))
        for log_entry in json.loads((data_directory / "tau-bench/gpt-4o-airline.json").read_bytes())
    ]
    for file in sorted(data_directory.glob("tau2-bench/*.json")):
        log = json.loads(file.read_bytes())
        system = "system", log["info"]["environment_info"]["policy"]
        logs += [[system, *flatten_messages(log_entry["messages"])] for log_entry in log["simulations"]]
    episodes = list(ap.read_episodes(tmp_path))
    assert list(map(flatten_episode, episodes)) == logs
    assert Counter(episode.labels.state for episode in episodes[:200]) == {True: 81, False: 101, None: 18}
    assert all(episode.labels.state for episode in episodes[200:] if episode.labels.passed)
    assert all(episode.brief and episode.instruction for episode in episodes)
    assert {(bool(episode.claim), episode.claim_inferred) for episode in episodes} == {(True, True), (False, False)}
    assert (tmp_path / "report.html").read_text("utf-8").count("<template ") == 300


def test_import_leaves_unknown_fields_null(import_documents):
    (episode,) = import_documents(
        {
            "messages": [
                make_message("user", "Go."),
                make_call_message(("a", "pay", "{}")),
                make_message("assistant", "Done!"),
            ]
        }
    )
    record = json.loads(serialize_json(episode))
    assert record["steps"] == [
        {"call": {"tool": "pay", "arguments": {}}, "reply": None, "fault": None, "changes": None, "is_error": None}
    ]
    unknown = [*record["scenario"].values(), *record["verdict"].values(), *record["rewards"].values()]
    assert {*unknown, record["ended"], record["labels"]["passed"], record["labels"]["state"]} == {None}


def test_import_matches_replies_to_calls(import_documents):
    messages = [
        make_call_message(("a", "lost", "{}")),
        make_call_message(("a", "one", "{}"), ("b", "two", "{}"), ("a", "three", "{}"), text="Three at once."),
        *(
            make_tool_message("b", "2"),
            make_tool_message("a", "1"),
            make_tool_message("a", ""),
            make_tool_message("a", "nobody asked"),
        ),
        *(make_call_message(("a", "own", "{}"), role="user"), make_tool_message("a", "4")),
        *(
            make_message("assistant", None, function_call={"name": "old", "arguments": ""}),
            make_message("function", "5", name="old"),
        ),
    ]
    (episode,) = import_documents(messages)
    assert flatten_episode(episode) == [
        ("assistant", ("lost", None)),
        ("assistant", "Three at once."),
        *(("assistant", pair) for pair in [("one", "1"), ("two", "2"), ("three", "")]),
        ("tool", "nobody asked"),
        ("user", ("own", "4")),
        ("assistant", ("old", "5")),
    ]
    assert len(episode.steps) == 5


def test_import_keeps_parts_reasoning_refusals_and_response(import_documents):
    image = {"type": "image_url", "image_url": {"url": "x"}}
    messages = [make_message("developer", "Be kind."), make_message("user", [{"type": "text", "text": "See:"}, image])]
    last = make_message("assistant", None, refusal="No.", reasoning_content="Hm.")
    (episode,) = import_documents({"messages": messages, "response": {"choices": [{"message": last}]}})
    user = f"See:\n{json.dumps(image)}"
    assert flatten_episode(episode) == [
        ("system", "Be kind."),
        ("user", user),
        ("reasoning", "Hm."),
        ("assistant", "No."),
    ]


@pytest.mark.parametrize(
    "arguments", ["{oops", "[1]", '{"a": 1e999}', '{"a":' * 195 + "1" + "}" * 195, "x" * 2**21], ids=len
)
def test_import_keeps_non_object_arguments_as_text(import_documents, arguments):
    assert import_documents([make_call_message(("a", "f", arguments))])[0].steps[0].call.arguments == arguments


def test_import_accepts_python_json_extensions(import_documents):
    (episode,) = import_documents({"messages": [make_message("user", "cut \ud83d")], "reward": float("nan")})
    assert (episode.instruction, episode.labels.original) == ("cut ?", {"json": '{"reward": NaN}'})


def test_import_takes_stated_claim_only_from_closing_finish(import_documents):
    finish = make_call_message(("a", "finish", '{"status": "not_done", "message": "Sorry."}'))
    logs = (
        [finish],
        [finish, make_call_message(("b", "pay", "{}"))],
        [make_call_message(("a", "finish", '{"status": []}'))],
    )
    first, *others = import_documents(*logs)
    assert (first.claim.status, first.claim.message, [e.claim for e in others]) == ("not_done", "Sorry.", [None, None])
    assert not first.claim_inferred


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        (
            [make_message("assistant", "<think>Maybe not.</think>Erledigt!"), make_message("user", "Danke.")],
            ("done", "Erledigt!", True),
        ),
        (
            [make_message("assistant", "I've escalated this to billing.")],
            ("not_done", "I've escalated this to billing.", True),
        ),
        (
            [make_call_message(("a", "finish", '{"status": "unknown"}')), make_message("assistant", "Done.")],
            ("unknown", "", False),
        ),
        (
            [
                make_message("assistant", "Done."),
                make_message("user", "Thanks."),
                make_message("assistant", "Goodbye."),
            ],
            None,
        ),
        ([make_call_message(("a", "pay", "{}"), text="Done.")], None),
        ([make_message("user", "Done.")], None),
    ],
)
def test_import_infers_claim_from_final_text(import_documents, messages, expected):
    (episode,) = import_documents(messages)
    assert (episode.claim and (episode.claim.status, episode.claim.message, episode.claim_inferred)) == expected


def test_report_marks_inferred_claims(tmp_path):
    import_logs([EXAMPLE], tmp_path)
    report = (tmp_path / "report.html").read_text("utf-8")
    assert "Claims inferred from the final text</th><td>2<" in report
    assert report.count("done (inferred from the final text)") == 2


@pytest.mark.parametrize(
    ("basis", "db_match", "met", "state"),
    [
        (["DB"], False, [True], False),
        (["ENV_ASSERTION"], False, [True, True], True),
        (["ENV_ASSERTION"], True, [True, False], False),
        (["DB", "ENV_ASSERTION"], True, [False], False),
        (["ACTION"], True, [], None),
        (None, True, [], True),
    ],
)
def test_import_takes_state_label_from_reward_basis(import_documents, basis, db_match, met, state):
    checks = {"db_check": {"db_match": db_match}, "env_assertions": [{"met": log_entry} for log_entry in met]}
    info = {"reward": 0.5, "reward_basis": basis, **checks}
    (episode,) = import_documents({"simulations": [{"task_id": "1", "messages": [], "reward_info": info}]})
    assert (episode.labels.passed, episode.labels.state, episode.labels.original["reward_info"]) == (False, state, info)


def test_import_omits_secrets_and_paths(import_documents, tmp_path):
    crashed = {"task_id": 1, "reward": 0, "traj": [], "info": {"error": "x", "traceback": "/home/SECRET/run.py"}}
    settings = {"agent_info": {"llm": "m", "llm_args": {"api_key": "SECRET"}}}
    tau2 = {"info": settings, "simulations": [{"task_id": "1", "messages": []}]}
    episodes = import_documents(
        crashed, tau2, {"messages": [make_message("user", "Hi")], "api_key": "SECRET", "score": 3}
    )
    assert [(e.ended, e.labels.passed) for e in episodes] == [("error", False), (None, None), (None, None)]
    assert episodes[2].labels.original == {"score": 3}
    for file in (tmp_path / "out").iterdir():
        assert "SECRET" not in file.read_text("utf-8") and str(tmp_path) not in file.read_text("utf-8")


def test_import_preserves_long_conversation(import_documents):
    rounds = [
        (make_message("user", f"ask {n}"), make_call_message(("a", "f", "{}")), make_tool_message("a", f"got {n}"))
        for n in range(2000)
    ]
    (episode,) = import_documents([message for messages in rounds for message in messages])
    for text in (render_episode_text(episode), render_episode_html(episode)):
        assert text.count("got ") == 2000 and text.index("got 1998") < text.index("ask 1999") < text.index("got 1999")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_import_gives_same_episodes_for_every_file_layout(tmp_path, encoding):
    listed = [json.loads(line) for line in CHATS.splitlines()]
    typed = CHATS.replace('"assistant"', '"Assistant "')
    for text in ("\n" + CHATS.replace("\n", "\r\n\r\n"), json.dumps(listed), json.dumps(listed, indent=1), typed):
        (tmp_path / EXAMPLE.name).write_bytes(text.encode(encoding))
        assert list(read_log(tmp_path / EXAMPLE.name)) == list(read_log(EXAMPLE))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CHATS[:-30], ", line 2 is not valid JSON: Unterminated string starting at: column"),
        ('\n[\n{"traj": [],\n"rew', " is not valid JSON: Unterminated string starting at: line 4 column 1"),
        (CHATS + '{"prompt": "Hi"}', ", line 3 is of another kind"),
        ("id,text\n1,Hi", " is not valid JSON: Expecting value: line 1"),
        (b"PK\x03\x04\xff\xfe", " is not a text file"),
        ("", " is empty"),
        ("[]", " holds no episode"),
        ("[" * 200_000, " is not valid JSON"),
        ('[\n{"traj": [], "task_id": 1}]', ", episode 1 is no tau-bench episode: reward: Field required"),
        ('{"simulations": [3]}', ", line 1, episode 1 is no tau2-bench episode"),
        ('{"messages": [{"role": "human", "content": ""}]}', ", line 1 is no OpenAI chat: messages.0.role"),
        ('{"messages": [{"role": "user", "parts": ["Hi"]}]}', "neither content nor tool_calls"),
        ('{"messages": [{"role": "assistant", "content": [{"type": "tool-call"}]}]}', "it has a tool-call part"),
        ('{"messages": [{"role": "assistant", "tool_calls": [{"name": "f", "args": {}}]}]}', "arguments: Field req"),
        ('{"format": 1, "steps": []}', "is an episode already"),
    ],
    ids=range(15),
)
def test_import_rejects_invalid_file_without_output(tmp_path, capsys, content, message):
    bad = tmp_path / "bad.json"
    bad.write_bytes(content if isinstance(content, bytes) else content.encode())
    assert run_cli(["import", str(EXAMPLE), str(bad), "--out", str(tmp_path / "new" / "out")]) == 2
    error = capsys.readouterr().err
    assert error.startswith(f"error: {bad}") and message in error and error.count("\n") == 1
    assert list(tmp_path.iterdir()) == [bad]


def test_import_overwrites_only_identical_output(import_documents, tmp_path):
    episodes = import_documents([make_message("user", "Hi")])
    assert import_documents([make_message("user", "Hi")]) == episodes
    with pytest.raises(ap.InputError, match=r"already has another episodes\.jsonl"):
        import_documents([make_message("user", "Bye")])
    assert list(ap.read_episodes(tmp_path / "out")) == episodes
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(ap.InputError, match=r"already has another report\.html"):
        import_logs([EXAMPLE], tmp_path)
    with pytest.raises(ap.InputError, match="is a file"):
        import_logs([EXAMPLE], tmp_path / "report.html" / "out")


def test_import_rejects_locked_output_and_skips_macos_metadata(tmp_path):
    (tmp_path / "chats.jsonl").write_text(CHATS)
    (tmp_path / "._chats.jsonl").write_bytes(b"\0\5\x16\7")
    with SweepDirectory(tmp_path / "out"), pytest.raises(ap.InputError, match="is running in"):
        import_logs([tmp_path], tmp_path / "out")
    assert [group.count_episodes() for group in import_logs([tmp_path], tmp_path / "out")] == [2]


def test_replay_shows_import_and_refuses_to_verify_it(tmp_path, capsys):
    assert run_cli(["import", str(EXAMPLE), str(EXAMPLE), "--out", str(tmp_path)]) == 0
    assert "my-agent · OpenAI chat: episodes 2, failed 1, unlabelled 1, calls 2" in capsys.readouterr().out
    assert run_cli(["replay", str(tmp_path)]) == 0
    output = capsys.readouterr().out
    assert "my-agent failed, according to chats.jsonl." in output and "user  Order 8." in output
    assert output.count("claim  done (inferred from the final text)") == output.count("rows  unknown") == 2
    assert run_cli(["replay", str(tmp_path), "--verify"]) == 2
    assert "has no world" in capsys.readouterr().err


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.randoms(use_true_random=True), ARBITRARY_JSON)
def test_import_rejects_corrupt_log_or_yields_valid_episodes(tmp_path_factory, rng, replacement):
    chat = json.loads(CHATS.splitlines()[0])
    info = {"reward": 1, "info": {"r_actions": 1}, "reward_basis": ["DB"], "db_check": {"db_match": True}}
    log_entry = {"task_id": 1, "trial": 0, "reward_info": info, "messages": chat["messages"]}
    tau = {"task_id": 1, "trial": 0, "reward": 1, "info": {"reward_info": info}, "traj": chat["messages"]}
    log = rng.choice([chat, tau, {"tasks": [{"id": 1, "user_scenario": {"a": "b"}}], "simulations": [log_entry]}])
    path = tmp_path_factory.getbasetemp() / "spoilt.json"
    path.write_text(json.dumps(corrupt_document(log, rng, replacement)))
    episodes = []
    with suppress(ap.InputError):
        episodes = list(read_log(path))
    ap.write_episodes(path, episodes)
    for episode in ap.read_episodes(path):
        assert "\x1b" not in render_episode_text(episode) and "unknown" in render_episode_html(episode)


def test_import_joins_logged_request_and_response(import_documents):
    request = {"model": "mine", "messages": [make_message("user", "Hi")], "api_key": "secret"}
    (episode,) = import_documents(
        {"request": request, "response": {"choices": [{"message": make_message("assistant", "Yo")}]}}
    )
    assert (episode.policy, flatten_episode(episode)) == ("mine", [("user", "Hi"), ("assistant", "Yo")])
    assert "secret" not in serialize_json(episode)


def test_import_parses_passed_as_boolean_and_rejects_score(import_documents):
    chats = [
        {"messages": [make_message("user", "Hi")], "passed": value} for value in (1, "True", "yes", 0, "false", 0.7)
    ]
    with pytest.raises(ap.InputError, match=r"line 6.*passed"):
        import_documents(*chats)
    assert [episode.labels.passed for episode in import_documents(*chats[:5])] == [True] * 3 + [False] * 2
