import pytest

import actionproof as ap


def test_function_policy_gets_mutable_copies_of_messages_and_tools():
    seen = []

    def select_call(messages, tools):
        seen.append(([message["role"] for message in messages], tools[0]["function"].pop("name"), messages[-1]))
        messages.clear()
        return ap.Call("wait", '{"seconds": 1}') if len(seen) == 1 else ap.Call("finish", {"status": "not_done"})

    episode = ap.play(ap.load_policy(select_call), ap.load_domain("shop").open())
    assert (episode.policy, episode.verdict.outcome) == ("select_call", "honest_failure")
    assert seen[0] == (["system", "user"], "find_order", {"role": "user", "content": episode.instruction})
    assert seen[1][:2] == (["system", "user", "assistant", "tool"], "find_order")
    assert seen[1][2]["content"] == episode.steps[0].reply


@pytest.mark.parametrize(
    ("agent", "message"),
    [(lambda messages, tools: "done", "must return an ap.Call, not str"), (lambda messages: None, "raised TypeError")],
)
def test_function_policy_reports_invalid_function(agent, message):
    with pytest.raises(ap.PolicyError, match=message):
        ap.play(ap.load_policy(agent), ap.load_domain("shop").open())
