"""Find the reads of a plan that an agent can omit and still make the calls after them."""

import re

from pydantic_core import from_json

from actionproof.scoring.volatile_values import iterate_scalars
from actionproof.world.task_instance import TaskInstance


def find_skippable_reads(task_instance: TaskInstance) -> frozenset[int]:
    """Return the plan index of each read whose reply has no argument of a later call that the instruction lacks."""
    plan = task_instance.plan
    referenced_indexes = task_instance.references.referenced_indexes if task_instance.references else ()
    skippable_indexes = set()
    for index, request in enumerate(plan[:-1]):
        if request.kind != "read" or index in referenced_indexes:
            continue
        reply = task_instance.run_request(task_instance.plan_states[index], request).result.payload
        reply_texts = {str(value) for value in iterate_scalars(reply)}
        later_arguments = [list(from_json(later.arguments_json).values()) for later in plan[index + 1 :]]
        supplied_texts = reply_texts.intersection(map(str, iterate_scalars(later_arguments)))
        if all(_has_token(task_instance.task.instruction, text) for text in supplied_texts):
            skippable_indexes.add(index)
    return frozenset(skippable_indexes)


def _has_token(text: str, token: str) -> bool:
    return re.search(rf"(?<!\w){re.escape(token)}(?!\w)", text) is not None
