"""The guard's examples, with the real frameworks, against a scripted model server on loopback."""

import importlib
import json
import runpy
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.agents.test_frameworks import EXAMPLES_DIRECTORY, get_tool_replies, make_completion, server  # noqa: F401

EXAMPLES = {"with_openai_sdk.py": "agents", "with_langgraph.py": "langgraph", "with_pydantic_ai.py": "pydantic_ai"}
CREDIT_CALL = ("add_credit", json.dumps({"wallet": "ada", "cents": 5}))


class LossyBalances(dict):
    """Silently drops the first `lost_write_count` writes."""

    lost_write_count = 0

    def __setitem__(self, wallet, cents):
        self.lost_write_count -= 1
        if self.lost_write_count < 0:
            super().__setitem__(wallet, cents)


@pytest.mark.parametrize(
    ("lost_write_count", "expected_balance", "expected_reply"), [(1, 105, "credited"), (9, 100, "not_applied")]
)
@pytest.mark.parametrize("example", EXAMPLES)
def test_example_gives_model_verified_reply(
    example,
    lost_write_count,
    expected_balance,
    expected_reply,
    server,  # noqa: F811
    monkeypatch,
):
    pytest.importorskip(EXAMPLES[example])
    monkeypatch.syspath_prepend(EXAMPLES_DIRECTORY / "guard")
    balances = LossyBalances(ada=100)
    balances.lost_write_count = lost_write_count
    monkeypatch.setattr(importlib.import_module("wallets"), "balances", balances)
    server.answer = lambda body: make_completion() if get_tool_replies(body) else make_completion(CREDIT_CALL)

    with ThreadPoolExecutor(1) as executor:  # a browser test may have left an event loop running on this thread
        executor.submit(runpy.run_path, str(EXAMPLES_DIRECTORY / "guard" / example), run_name="__main__").result()

    (reply,) = get_tool_replies(server.requests[-1])
    assert expected_reply in reply
    assert balances["ada"] == expected_balance
    offered = {tool["function"]["name"]: tool["function"] for tool in server.requests[-1]["tools"]}
    assert offered["add_credit"]["description"] == "Add credit to a wallet."
    assert list(offered["add_credit"]["parameters"]["properties"]) == ["wallet", "cents"]
