"""Infer answer templates from free text: a prompt's examples, an environment's feedback, and a model's replies.

These are guesses. They are tried as probes, and unlike `replies.find_requested_templates` they never cause a finding.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence

from actionproof.audit.environments.records import RolloutRecord, Row, get_message_text
from actionproof.audit.environments.replies import ANSWER_FIELD_NAME, PLACEHOLDER, REASONING_NAME, REASONING_TEXT

MAX_TEMPLATE_COUNT = 4  # from each source
MAX_TEXT_LENGTH = 20_000
_JSON_OBJECT = re.compile(r'\{\s*"\w+"\s*:[^{}]*\}')
_JSON_ENTRY = re.compile(r'"(\w+)"\s*:\s*("?)')
_LABELLED_SLOT = re.compile(r"""(?:^|["'`*]|: )([A-Z][A-Za-z_ ]{1,24}: ?)[<\[{$][^\n>\]}]{1,40}""", re.M)
_CODE_FENCE = re.compile(r"```(\w+)")
_TAG_PAIR = re.compile(r"<([A-Za-z_][\w-]*)>[^<]*</\1>")


def infer_text_templates(texts: Iterable[str]) -> list[str]:
    """Return the templates of the JSON objects, labelled lines, tags and code fences that `texts` show."""
    templates = (template for text in texts for template in _iterate_templates(text[:MAX_TEXT_LENGTH]))
    return list(dict.fromkeys(templates))[:MAX_TEMPLATE_COUNT]


def infer_rollout_templates(rollouts: Sequence[RolloutRecord], rows: Sequence[Row]) -> list[str]:
    """Return templates from the final replies of the highest-rewarded error-free `rollouts` of `rows`."""
    scored_rollouts = [rollout for rollout in rollouts if rollout.is_scored and rollout.replies]
    templates = []
    for rollout in sorted(scored_rollouts, key=lambda rollout: -rollout.finite_reward)[:MAX_TEMPLATE_COUNT]:
        reply = get_message_text(rollout.replies[-1])
        answer = rows[rollout.row].field_texts.get("answer")
        if answer and answer in reply and PLACEHOLDER not in reply:
            prefix, _, suffix = reply.rpartition(answer)
            # Only the answer's own line is also tried, because the reasoning may contain this row's answer too.
            templates += [prefix.rpartition("\n")[2] + PLACEHOLDER + suffix, prefix + PLACEHOLDER + suffix]
        templates += infer_text_templates([reply])
    return list(dict.fromkeys(templates))[:MAX_TEMPLATE_COUNT]


def _iterate_templates(text: str) -> Iterator[str]:
    for example in _JSON_OBJECT.findall(text):
        template = _build_json_template(example)
        yield template
        if "```json" in text:
            yield f"```json\n{template}\n```"
    for label in _LABELLED_SLOT.findall(text):
        yield label + PLACEHOLDER
    for tag in _TAG_PAIR.findall(text):
        if not REASONING_NAME.search(tag):
            yield f"<{tag}>{PLACEHOLDER}</{tag}>"
    for language in _CODE_FENCE.findall(text):
        yield f"```{language}\n{PLACEHOLDER}\n```"


def _build_json_template(example: str) -> str:
    """Return an object with the keys of `example`, which may be invalid JSON such as `{"result": <integer>}`."""
    quote_by_key = dict(_JSON_ENTRY.findall(example))
    keys = [key for key in quote_by_key if not REASONING_NAME.search(key)] or list(quote_by_key)
    answer_key = next(filter(ANSWER_FIELD_NAME.search, keys), keys[-1])
    values = {key: json.dumps(REASONING_TEXT) if quote else "1" for key, quote in quote_by_key.items()}
    values[answer_key] = f'"{PLACEHOLDER}"' if quote_by_key[answer_key] else PLACEHOLDER
    return "{" + ", ".join(f'"{key}": {value}' for key, value in values.items()) + "}"
