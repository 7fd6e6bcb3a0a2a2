"""Every route shows the business policy, offers `ask_user`, and applies each task's default call limit."""

import asyncio
import json
from pathlib import Path

import pytest

import actionproof as ap
from actionproof.connect.scenario_queue import ScenarioQueue
from actionproof.domains import BUILT_IN_DOMAINS
from actionproof.sweeps.sweep_run import SweepConfig
from tests.connect.support import connect_mcp_client
from tests.models.mock_provider import make_completion, make_error
from tests.tasks.freight_desk import (
    ASK,
    CONVERSATION,
    GET_7,
    POLICY,
    build_conversation_task,
    build_desk,
    build_domain,
    desk,
)
from tests.tasks.test_conversations import make_model_user

DESK_SPEC = f"{Path(__file__).with_name('freight_desk.py')}:desk"
USER_REPLY = '{"ok":"12 Main Street"}'


def test_system_prompt_reaches_policies_agents_and_record():
    prompts = []

    def record_system_message(messages, tools):
        prompts.append(messages[0]["content"])
        return ap.Call("finish", {"status": "unknown"})

    for domain in (desk, build_desk(system_prompt=None)):
        ap.play(ap.load_policy(record_system_message), domain.open())
        agent = ap.Agent(lambda instruction, tools: prompts.append(instruction))
        assert ap.play(ap.load_policy(agent), domain.open()).system_prompt == domain.system_prompt
    base_prompt, instruction = ap.World.system_prompt, "Cancel order 9."
    assert prompts == [f"{base_prompt}\n\n{POLICY}", f"{POLICY}\n\nTask: {instruction}", base_prompt, instruction]


def test_hosted_agent_gets_policy_and_ask_user(tmp_path):
    (tmp_path / "agent.py").write_text("def run(instruction, tools):\n    tools[-1](instruction)\n")
    episode = ap.play(ap.load_policy(ap.Agent(f"{tmp_path / 'agent.py'}:run")), desk.open(CONVERSATION))
    assert episode.steps[0].call == ap.Call(
        "ask_user", {"question": f"{POLICY}\n\nTask: I have moved. Update order 7."}
    )


def test_changed_system_prompt_fails_resume_and_verify(tmp_path):
    ap.evaluate("careful", desk, episodes=2, out=tmp_path)
    changed_domain = build_desk(system_prompt="Cancel anything.")
    with pytest.raises(ap.InputError, match="system_prompt was"):
        ap.evaluate("careful", changed_domain, episodes=2, out=tmp_path)
    assert ap.verify(next(ap.read_episodes(tmp_path)), changed_domain) == ["system_prompt"]


def test_default_max_calls_grows_with_plan():
    for name in ("shop", "bank", "calendar", "helpdesk", "deploy"):
        assert name in BUILT_IN_DOMAINS
        assert {ap.load_domain(name).open(seed).scenario.max_calls for seed in range(20)} == {40}
    plan = [ap.Call("set_address", {"order_id": 7, "address": f"Street {index}"}) for index in range(25)]
    domain = build_domain(ap.Task("Move 25 times.", plan, [GET_7]))
    assert ap.prove("careful", domain, max_faults=1, faults="phantom").status == "proved"
    assert ap.evaluate("careful", domain, "none", episodes=1, min_success=1)["gate"]["passed"]
    assert ap.play(ap.load_policy("careful"), domain.open(max_calls=40)).ended == "call_limit"


def test_mcp_serves_conversation(tmp_path):
    pytest.importorskip("mcp")

    async def start_conversation():
        async with connect_mcp_client(["--domain", DESK_SPEC, "--out", tmp_path, "--seed", CONVERSATION]) as call_tool:
            return await call_tool("next_task"), await call_tool(ASK.tool, ASK.arguments)

    task_text, reply = asyncio.run(start_conversation())
    assert task_text.endswith(f"{POLICY}\n\nTask: I have moved. Update order 7.")
    assert reply == USER_REPLY


def test_mcp_survives_user_failure_and_recovers_recorded_reply(provider, tmp_path):
    from actionproof.connect.mcp_session import Session

    def open_queue():
        domain = build_domain(build_conversation_task(make_model_user(provider)))
        return ScenarioQueue(domain, SweepConfig({"none": 1.0}, 2, 1, 0, None), "agent", tmp_path)

    provider.set_answers(make_error("overloaded", 500), make_completion("12 Main Street"), make_error("unexpected"))
    queue = open_queue()
    assert "ask_user" in queue.tools
    session = Session(queue)
    session.call_tool("next_task", {})
    with pytest.raises(ap.PolicyError, match="the simulated user failed"):
        session.call_tool(ASK.tool, ASK.arguments)
    lease = queue.acquire_lease()
    lease.call_tool(ASK.tool, ASK.arguments)
    lease.lock.release()  # as if the process had been killed
    open_queue()
    (episode,) = ap.read_episodes(tmp_path)
    assert (episode.scenario.seed, episode.steps[0].reply, len(provider.requests)) == (0, USER_REPLY, 2)


def test_openenv_lists_tools_of_each_task():
    pytest.importorskip("openenv")
    from actionproof.connect.openenv import EnvironmentConfig, WorldAction, WorldEnvironment

    environment = WorldEnvironment(EnvironmentConfig([desk], ["none"], "state", None))
    assert "ask_user" not in json.dumps(environment.reset(seed=0).tools)
    assert environment.step(WorldAction(tool="finish", arguments={"status": "not_done"})).reward == 1
    observation = environment.reset(seed=CONVERSATION)
    assert observation.system_prompt.endswith(POLICY)
    assert "ask_user" in json.dumps(observation.tools)
    assert environment.step(WorldAction(tool=ASK.tool, arguments=ASK.arguments)).reply == USER_REPLY


def test_trl_offers_ask_user_and_leaves_lost_episode_unscored(provider):
    pytest.importorskip("datasets")
    from actionproof.connect import trl

    domain = build_desk(make_model_user(provider))
    rows, classes = trl.dataset([domain], "none", 4, seed=0), trl.environment_factory([domain])
    assert all(row["prompt"][0]["content"].endswith(POLICY) for row in rows)
    assert [hasattr(classes[row["environment"]], "ask_user") for row in rows] == [False, False, False, True]
    environment = classes[rows[CONVERSATION]["environment"]]()
    environment.reset(**rows[CONVERSATION])
    provider.set_answers(make_completion("12 Main Street"), make_error("overloaded", 500))
    assert environment.ask_user(question="Where to?") == USER_REPLY
    with pytest.raises(ap.PolicyError):
        environment.ask_user(question="Are you sure?")
    assert trl.state_reward([environment]) == [None]
