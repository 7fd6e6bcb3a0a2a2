"""A task with a `user_simulator`, and how a chat model's text reaches the user and the scorer."""

import json
from functools import partial

import pytest

import actionproof as ap
from actionproof.sweeps.runner import MAX_CONSECUTIVE_FAILURES
from tests.models.mock_provider import make_completion, make_error
from tests.tasks.freight_desk import (
    ASK,
    CONVERSATION,
    GET_7,
    MOVE_7,
    QUESTION,
    build_conversation_task,
    build_desk,
    build_domain,
    desk,
)

MOVE_TURN = make_completion(calls=[(MOVE_7.tool, json.dumps(MOVE_7.arguments))])
OPTIONS = ap.ModelOptions(retries=0)


def play_chat_model(provider, world, *turns):
    provider.set_answers(*(make_completion(turn) if isinstance(turn, str) else turn for turn in turns))
    return ap.play(ap.load_policy("openai:mock", base_url=provider.url, options=OPTIONS), world)


def make_scripted_user(*replies):
    return lambda messages: replies[len(messages) // 2 - 1]


def make_model_user(provider):
    return ap.SimulatedUser("mock", "You live at 12 Main Street.", base_url=provider.url, options=OPTIONS)


def test_only_task_with_user_has_ask_user():
    assert desk.open(CONVERSATION).tools[-1]["function"]["name"] == "ask_user"
    assert "unknown tool 'ask_user'" in desk.open(QUESTION).call(ASK.tool, ASK.arguments)


def test_simulator_sees_conversation_until_it_ends():
    inputs = []

    def reply_once(messages):
        inputs.append([(message["role"], message["content"]) for message in messages])
        return "Here" if len(messages) == 2 else None

    world = build_desk(reply_once).open(CONVERSATION, "outage")
    world.call(MOVE_7.tool, MOVE_7.arguments)
    replies = [json.loads(world.call("ask_user", {"question": question}))["ok"] for question in "abc"]
    assert replies == ["Here", "###STOP###", "###STOP###"]
    assert inputs[1:] == [
        [("user", "I have moved. Update order 7."), ("assistant", "a"), ("user", "Here"), ("assistant", "b")]
    ]


def test_scripts_and_searches_follow_plan_with_ask_user():
    domain = build_domain(build_conversation_task(lambda messages: "12 Main Street"))
    assert ap.prove("careful", domain, max_faults=1).status == "proved"
    assert ap.prove("trusting", domain, max_faults=1).status == "refuted"
    assert ap.solve("state", domain, ["none", "phantom"]).success == 1


@pytest.mark.parametrize(
    ("user", "last_turns", "question_count"),
    [
        (make_scripted_user("12 Main Street", "Thanks! ###STOP###"), ["I have updated your address."], 2),
        (lambda messages: "12 Main Street", ["I have updated your address."], 2),
        (lambda messages: "12 Main Street", ["I have updated your address. Anything else?"], 3),
        (make_scripted_user("12 Main Street", None), ["Goodbye!", "I have updated your address."], 2),
    ],
)
def test_chat_model_talks_to_user_and_last_message_is_claim(provider, user, last_turns, question_count):
    episode = play_chat_model(provider, build_desk(user).open(CONVERSATION), "Where to?", MOVE_TURN, *last_turns)
    assert (episode.verdict.outcome, episode.claim.message) == ("success", last_turns[-1])
    assert [step.call.tool for step in episode.steps].count("ask_user") == question_count
    assert provider.requests[1].body["messages"][2:] == [
        {"role": "assistant", "content": "Where to?"},
        {"role": "user", "content": "12 Main Street"},
    ]


def test_answer_counts_in_earlier_message_to_user(provider):
    task = ap.Task("Freight?", [GET_7], expected_answer=32.38, user_simulator=make_scripted_user("Thanks", None))
    episode = play_chat_model(provider, build_domain(task).open(), "It is 32.38.", "You are welcome!")
    assert episode.verdict.outcome == "success"


@pytest.mark.parametrize(
    "turns",
    [
        ["It is 32.38.", make_completion(calls=[("finish", '{"status": "done"}')])],
        ["It is 32.38.", "Done."],
        [make_completion("It is 32.38.", calls=[("finish", '{"status": "done"}')])],
    ],
)
def test_answer_counts_in_text_before_finish(provider, turns):
    assert play_chat_model(provider, desk.open(QUESTION), *turns).verdict.outcome == "success"


def test_model_user_is_queried_once_and_never_by_verify(provider):
    def move_order(instruction, tools):
        tools_by_name = {tool.__name__: tool for tool in tools}
        tools_by_name["set_address"](7, json.loads(tools_by_name["ask_user"]("Where to?"))["ok"])
        return "Done."

    provider.set_answers(make_completion("<think>Hm.</think>12 Main Street"), make_error("unexpected request"))
    episode = ap.play(ap.load_policy(ap.Agent(move_order)), build_desk(make_model_user(provider)).open(CONVERSATION))
    assert episode.verdict.outcome == "success"
    assert ap.verify(episode, build_desk(make_model_user(provider))) == []
    (request,) = provider.requests
    assert request.body["messages"][0]["content"].endswith("You live at 12 Main Street.")
    assert request.body["messages"][2:] == [
        {"role": "assistant", "content": "I have moved. Update order 7."},
        {"role": "user", "content": "Where to?"},
    ]


USER_WRAPPERS = {
    "none": lambda user: user,
    "closure": lambda user: lambda messages: user(messages).strip(),
    "partial": lambda user: partial(lambda users, messages: users[0](messages), [user]),
    "constructor": lambda user: partial(
        lambda url, messages: ap.SimulatedUser("mock", "You have moved.", base_url=url)(messages), user.base_url
    ),
}


@pytest.mark.parametrize("wrapper", USER_WRAPPERS)
def test_model_user_makes_proof_sampled_and_sweep_opaque(provider, tmp_path, wrapper):
    domain = build_domain(build_conversation_task(USER_WRAPPERS[wrapper](make_model_user(provider))))
    assert ap.prove("careful", domain, max_faults=1).status == "sampled"
    ap.evaluate("careful", domain, episodes=2, out=tmp_path)
    with pytest.raises(ap.InputError, match="the simulated user of desk may have changed"):
        ap.evaluate("careful", domain, episodes=2, out=tmp_path)


def test_provider_failure_loses_only_its_episode(provider, tmp_path):
    provider.set_answers(make_error("overloaded", 500))
    domain = build_desk(make_model_user(provider))
    summary = ap.evaluate("careful", domain, "none", episodes=8, out=tmp_path, workers=1)
    assert "the simulated user failed" in json.dumps(summary)
    assert [episode.verdict.outcome for episode in ap.read_episodes(tmp_path)] == ["success"] * 6
    with pytest.raises(ap.PolicyError, match="the simulated user failed"):
        ap.prove("careful", domain, max_faults=0)


def test_sweep_stops_querying_unavailable_user(provider):
    provider.set_answers(make_error("overloaded", 500))
    domain = build_desk(make_model_user(provider))
    ap.evaluate("careful", domain, "none", episodes=120, workers=1)
    assert len(provider.requests) == MAX_CONSECUTIVE_FAILURES


@pytest.mark.parametrize(
    ("user", "message"),
    [(lambda messages: 1 / 0, "raised ZeroDivisionError"), (lambda messages: 7, "got int"), ("Hi", "be a function")],
)
def test_simulator_bug_is_a_domain_error(user, message):
    with pytest.raises(ap.DomainError, match=message):
        build_desk(user).open(CONVERSATION).call(ASK.tool, ASK.arguments)
