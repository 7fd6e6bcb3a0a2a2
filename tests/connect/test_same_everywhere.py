"""The same scenario and calls give the same replies and rewards by every route."""

import asyncio
import json

import pytest

import actionproof as ap
from actionproof.episodes.files import serialize_json
from tests.connect import verifiers_run
from tests.connect.support import EXPECTED_EPISODES, FAULTS, SEED, connect_mcp_client


def play_over_openenv(request, directory):
    url = request.getfixturevalue("openenv_url")
    from openenv.core import GenericEnvClient

    with GenericEnvClient(url).sync() as env:
        for episode in EXPECTED_EPISODES:
            first = env.reset(domain="shop", seed=episode.scenario.seed, faults=episode.scenario.faults)
            results = [env.step({"tool": step.call.tool, "arguments": step.call.arguments}) for step in episode.steps]
            last = results[-1] if results[-1].done else env.step({"tool": None})
            assert last.observation["episode"] == json.loads(serialize_json(episode))
            rewards = last.reward, last.observation["episode"]["rewards"]["ack"]
            yield first.observation["instruction"], [result.observation["reply"] for result in results], rewards


def play_over_mcp(request, directory):
    pytest.importorskip("mcp")

    async def play_episodes():
        options = (
            "--out",
            directory,
            "--seed",
            SEED,
            "--episodes",
            len(EXPECTED_EPISODES),
            *(f"--fault={fault}" for fault in FAULTS),
        )
        async with connect_mcp_client(options) as call_tool:
            return [
                (
                    await call_tool("next_task"),
                    [await call_tool(step.call.tool, step.call.arguments) for step in episode.steps],
                )
                for episode in EXPECTED_EPISODES
            ]

    for (task, replies), saved_episode in zip(asyncio.run(play_episodes()), ap.read_episodes(directory), strict=True):
        yield task.partition("Task: ")[2], replies, (saved_episode.rewards.state, saved_episode.rewards.ack)


def play_over_trl(request, directory):
    pytest.importorskip("datasets")
    from actionproof.connect import trl

    environment = trl.environment_factory("shop")["shop"]()  # TRL reuses its instances
    for row, episode in zip(trl.dataset("shop", FAULTS, len(EXPECTED_EPISODES), SEED), EXPECTED_EPISODES, strict=True):
        environment.reset(**row)
        replies = [getattr(environment, step.call.tool)(**step.call.arguments) for step in episode.steps]
        yield row["prompt"][1]["content"], replies, (*trl.state_reward([environment]), *trl.ack_reward([environment]))


def play_over_verifiers(request, directory):
    traces, requests = verifiers_run.run_taskset(verifiers_run.install_package(directory), directory)
    for trace, episode in zip(
        sorted(traces, key=lambda trace: trace["task"]["data"]["idx"]), EXPECTED_EPISODES, strict=True
    ):
        last = [
            model_request
            for model_request in requests
            if model_request["messages"][1]["content"] == episode.instruction
        ][-1]
        assert last["tools"] == ap.load_domain("shop").open().tools  # and no shell
        replies = [message["content"] for message in last["messages"] if message["role"] == "tool"]
        if trace["stop_condition"] == "episode_over":  # the model is not asked again, so never sees the last reply
            replies.append(trace["info"]["episode"]["steps"][-1]["reply"])
        rewards = trace["rewards"]["reward"]["score"], trace["metrics"]["ack_reward"]
        yield trace["task"]["data"]["prompt"], replies, rewards


@pytest.mark.parametrize(
    "route",
    [play_over_openenv, play_over_mcp, play_over_trl, pytest.param(play_over_verifiers, marks=pytest.mark.install)],
)
def test_route_matches_python_replies_and_rewards(route, request, tmp_path):
    assert [episode.verdict.outcome for episode in EXPECTED_EPISODES] == ["false_success", "success", "no_claim"]
    assert list(route(request, tmp_path)) == [
        (episode.instruction, [step.reply for step in episode.steps], (episode.rewards.state, episode.rewards.ack))
        for episode in EXPECTED_EPISODES
    ]
