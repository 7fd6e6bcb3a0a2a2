"""The replies that the solver must observe before it can give a task's answer."""

from actionproof.world.task_instance import TaskInstance


def find_answer_sources(task_instance: TaskInstance) -> frozenset[str]:
    """Return the masked payloads of the plan's reads, and of each write that alone shows a part of the answer."""
    if not (expected_answer := task_instance.expected_answer):
        return frozenset()
    read_results, write_results = [], []
    for state, request in zip(task_instance.plan_states, task_instance.plan, strict=False):
        result = task_instance.run_request(state, request).result
        if request.kind == "write":
            write_results.append(result)
        else:
            read_results.append(result)

    read_texts = [str(result.payload) for result in read_results]
    unread_parts = expected_answer.check_messages(read_texts).missing
    informative_results = [
        result
        for result in write_results
        if expected_answer.check_messages([*read_texts, str(result.payload)]).missing != unread_parts
    ]
    mask_reply = task_instance.transitions.volatile_values.mask_reply
    return frozenset(mask_reply(result.payload_json) for result in read_results + informative_results)
