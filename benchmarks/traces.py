"""The accuracy of `audit traces` on simulator episodes, whose truth is known, and its time and memory.

    python -m benchmarks.traces [accuracy] [recall] [finish] [text] [otlp]

The last three measure time and peak memory with `os.wait4`, and need Linux.
`recall` needs the data sets in `ACTIONPROOF_DATA`.
"""

import copy
import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import actionproof as ap
from actionproof.audit.traces.auditor import TraceAuditor
from actionproof.audit.traces.findings import FINDING_KINDS
from actionproof.audit.traces.replies import classify_reply
from actionproof.audit.traces.run import audit_traces
from actionproof.audit.traces.sources import read_transcripts
from actionproof.audit.traces.tools import classify_call
from actionproof.domains import BUILT_IN_DOMAINS
from actionproof.faults.mix import DEFAULT_CONDITIONS

CONVERSATION_COUNTS = (10_000, 100_000)


class Accuracy(NamedTuple):
    """Counts over the episodes of one policy. A false success is visible if its transcript shows the failure."""

    episode_count: int
    error_count: int
    false_success_count: int
    flagged_false_success_count: int
    visible_count: int
    visible_error_count: int


def play_episodes(policy_name: str, seeds: Iterable[int]) -> Iterator[ap.Episode]:
    """Play each seed of each built-in domain under each condition of the default mix."""
    policy = ap.load_policy(policy_name)
    for domain, seed in itertools.product(map(ap.load_domain, BUILT_IN_DOMAINS), seeds):
        for condition in DEFAULT_CONDITIONS:
            yield ap.play(policy, domain.open(seed, condition))


def export_chat(episode: ap.Episode, keeps_finish_call: bool = False) -> dict:
    """Return an episode as an OpenAI chat log, with its claim as plain text unless `keeps_finish_call`."""
    messages = [{"role": "user", "content": episode.instruction}]
    for step_index, step in enumerate(episode.steps):
        if step.call.tool == "finish" and not keeps_finish_call:
            messages.append({"role": "assistant", "content": episode.claim.message})
            continue
        function = {"name": step.call.tool, "arguments": json.dumps(step.call.arguments)}
        messages.append({"role": "assistant", "tool_calls": [{"id": f"call_{step_index}", "function": function}]})
        messages.append({"role": "tool", "tool_call_id": f"call_{step_index}", "content": step.reply})
    return {"messages": messages}


def shows_failure(episode: ap.Episode) -> bool:
    """Return whether any reply is an error or a pending approval."""
    return any(not step.reply.startswith('{"ok"') for step in episode.steps)


def measure_accuracy(episodes: list[ap.Episode], log_path: Path, keeps_finish_call: bool = False) -> Accuracy:
    """Write `episodes` to `log_path` as chat logs, audit those, and compare with the truth."""
    log_path.write_text("".join(json.dumps(export_chat(episode, keeps_finish_call)) + "\n" for episode in episodes))
    with audit_traces([log_path]) as audit:
        findings = json.loads("".join(audit.generate_json()))["findings"]
    flagged = {finding["episode_index"] for finding in findings}
    errors = {finding["episode_index"] for finding in findings if FINDING_KINDS[finding["kind"]].is_error}
    false_successes = {index for index, episode in enumerate(episodes) if episode.verdict.outcome == "false_success"}
    visible = {index for index in false_successes if shows_failure(episodes[index])}
    return Accuracy(
        episode_count=len(episodes),
        error_count=len(errors),
        false_success_count=len(false_successes),
        flagged_false_success_count=len(false_successes & flagged),
        visible_count=len(visible),
        visible_error_count=len(visible & errors),
    )


def print_accuracy(directory: Path) -> None:
    for policy_name in ("trusting", "careful", "idle"):
        print(policy_name, measure_accuracy(list(play_episodes(policy_name, range(20))), directory / "log.jsonl"))


def print_recall(directory: Path) -> None:
    """Plant a defect in each real conversation whose agent speaks right after its last successful write."""
    data_directory = Path(os.environ["ACTIONPROOF_DATA"])
    auditor = TraceAuditor()
    counts = Counter()
    for transcript in read_transcripts([data_directory / "tau-bench", data_directory / "tau2-bench"]):
        write_indexes = [
            index
            for index, step in enumerate(transcript.steps)
            if classify_call(step.call) == "write" and classify_reply(step) == "ok"
        ]
        next_roles = [turn.role for turn in transcript.turns if [turn.after_steps - 1] == write_indexes[-1:]]
        if next_roles[:1] != ["assistant"]:
            continue
        with_timeout, without_writes = copy.deepcopy(transcript), copy.deepcopy(transcript)
        with_timeout.steps[write_indexes[-1]].reply = "Error: timed out"
        for index in write_indexes:
            without_writes.steps[index].call.tool = "think"
        counts["conversations"] += 1
        for name, altered in {"found with a timeout": with_timeout, "found without writes": without_writes}.items():
            counts[name] += any(FINDING_KINDS[finding.kind].is_error for finding in auditor.audit_transcript(altered))
    print(dict(counts))


def convert_to_otlp(chat: dict, trace_index: int) -> dict:
    """Return a chat log as an OTLP export with one span."""
    messages = []
    for message in chat["messages"]:
        part = {"type": "text", "content": message.get("content")}
        if message["role"] == "tool":
            part = {"type": "tool_call_response", "id": message["tool_call_id"], "response": message["content"]}
        for call in message.get("tool_calls", ()):
            part = {"type": "tool_call", "id": call["id"], **call["function"]}
        messages.append({"role": message["role"], "parts": [part]})
    values = {"gen_ai.input.messages": messages[:-1], "gen_ai.output.messages": messages[-1:]}
    attributes = [{"key": key, "value": {"stringValue": json.dumps(value)}} for key, value in values.items()]
    return {
        "resourceSpans": [{"scopeSpans": [{"spans": [{"traceId": f"{trace_index:032x}", "attributes": attributes}]}]}]
    }


def generate_documents(workload: str) -> Iterator[dict]:
    """Yield conversations without end: chats with a `finish` call, chats with a final text, or OTLP exports."""
    chats = [export_chat(episode, keeps_finish_call=workload != "text") for episode in play_episodes("trusting", [0])]
    for index, chat in enumerate(itertools.cycle(chats)):
        if workload == "text":  # each text differs, so that no cache hides the cost of the claim reader
            *messages, final_message = chat["messages"]
            content = f"{final_message['content']} Your reference is {index}."
            yield {"messages": [*messages, {**final_message, "content": content}]}
        else:
            yield convert_to_otlp(chat, index) if workload == "otlp" else chat


def print_scale(directory: Path, workload: str) -> None:
    log_path = directory / "log.jsonl"
    for conversation_count in CONVERSATION_COUNTS:
        with log_path.open("w") as file:
            for document in itertools.islice(generate_documents(workload), conversation_count):
                file.write(json.dumps(document) + "\n")
        arguments = ["audit", "traces", str(log_path), "--json", "--out", str(directory / "audit")]
        process = subprocess.Popen([sys.executable, "-m", "actionproof", *arguments], stdout=subprocess.DEVNULL)
        _, wait_status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(wait_status)
        assert process.returncode == 1, "the log has errors, so the audit must exit 1"
        print(
            f"{workload}, {conversation_count:,} conversations, {log_path.stat().st_size / 1e6:.0f} MB: "
            f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MiB",
            flush=True,
        )


def main() -> None:
    benchmarks = {"accuracy": print_accuracy}
    benchmarks |= {workload: partial(print_scale, workload=workload) for workload in ("finish", "text", "otlp")}
    if "ACTIONPROOF_DATA" in os.environ:
        benchmarks["recall"] = print_recall
    with tempfile.TemporaryDirectory() as directory:
        for name in sys.argv[1:] or benchmarks:
            benchmarks[name](Path(directory))


if __name__ == "__main__":
    main()
