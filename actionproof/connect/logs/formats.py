"""Detect the format of each document in a log, and pass it to the module of that format."""

import json
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from actionproof.connect.logs import (
    anthropic_messages,
    inspect_log,
    langsmith,
    openai_chat,
    openai_responses,
    opentelemetry,
    tau2_bench,
    tau_bench,
)
from actionproof.connect.logs.conversation import parse_conversation
from actionproof.connect.logs.entry import LogEntry
from actionproof.connect.logs.spool import DocumentSpool
from actionproof.connect.logs.tracing import TraceCollector
from actionproof.episodes.documents import iterate_with_locations, read_documents
from actionproof.episodes.files import list_episode_files
from actionproof.errors import InputError
from actionproof.records.imported import Imported, ImportSource, LoggedScenario, SourceLabels

_EXPECTED_KEYS = (
    "'messages' (OpenAI chat, Anthropic), 'input' (OpenAI Responses), 'resourceSpans' (OpenTelemetry), "
    "'run_type' (LangSmith), 'eval' (Inspect), 'traj' (tau-bench) or 'simulations' (tau2-bench)"
)


class EpisodeFileError(InputError):
    """A file holds episodes, which need no import."""


def list_log_files(path: Path) -> list[Path]:
    """Return `path` if it is a file, or else the logs in that directory.

    Raises:
        InputError: If the directory has none.
    """
    if not path.is_dir():
        return list_episode_files(path)
    if results_path := tau2_bench.find_results_file(path):
        return [results_path]
    return list_episode_files(path, (".json", ".jsonl", inspect_log.ARCHIVE_SUFFIX))


def read_log(path: Path, infers_claims: bool = True) -> Iterator[Imported]:
    """Yield the episodes of a log in any supported format.

    Args:
        path: The log's file.
        infers_claims: If false, an episode without a `finish` call has no claim, which saves most of the time.

    Raises:
        EpisodeFileError: If `path` holds episodes.
        InputError: If `path` is unreadable, has no episode, or has a document in none of the formats.
    """
    entries = (
        inspect_log.read_archive(path) if path.suffix.lower() == inspect_log.ARCHIVE_SUFFIX else _read_entries(path)
    )
    episode_number = 0
    for episode_number, entry in enumerate(entries, 1):
        yield Imported(
            policy=entry.policy or path.stem,
            scenario=LoggedScenario(entry.domain),
            task=None if entry.task is None else str(entry.task),
            brief=entry.brief,
            ended=entry.ended,
            labels=entry.labels or SourceLabels(path.name),
            source=ImportSource(kind=entry.kind, file=path.name, number=episode_number, trial=entry.trial),
            **parse_conversation(entry.messages, infers_claims)._asdict(),
        )
    if not episode_number:
        raise InputError(f"{path} holds no episode")


def _read_entries(path: Path) -> Iterator[LogEntry]:
    with closing(DocumentSpool()) as spool:
        yield from _LogReader(path, spool).iterate_entries()


class _LogReader:
    """Reads one JSON file. Conversations that span several documents are yielded after its last document."""

    def __init__(self, path: Path, spool: DocumentSpool) -> None:
        self._path = path
        self._responses = openai_responses.ResponseChains(spool, path.name)
        self._spans = TraceCollector(spool, opentelemetry.FORMAT_NAME, opentelemetry.convert_span)
        self._runs = TraceCollector(spool, langsmith.FORMAT_NAME, langsmith.convert_run)

    def iterate_entries(self) -> Iterator[LogEntry]:
        # Most logs come from Python's json module, and only json.loads accepts all its output: NaN, lone surrogates.
        for document_location, document in read_documents(self._path, json.loads):
            for location, value in iterate_with_locations(document_location, _wrap_message_list(document)):
                yield from self._convert_document(_wrap_message_list(value), location)
        for collector in (self._responses, self._spans, self._runs):
            yield from collector.iterate_entries()

    def _convert_document(self, document: object, location: str) -> Iterator[LogEntry]:
        fields = document if isinstance(document, dict) else {}
        match fields:
            case {"format": _, "steps": _} | {"episodes": [{"format": _}, *_]} | {"counterexample": {"format": _}}:
                raise EpisodeFileError(f"{location} is an episode already; open it with `actionproof replay`")
            case {"traj": _}:
                yield tau_bench.convert_result(fields, location)
            case {"simulations": _} | {"info": {"agent_info": _}, "tasks": _}:
                yield from tau2_bench.convert_run(fields, location, self._path)
            case {"task_id": _, "termination_reason": _, "reward_info": _}:
                yield tau2_bench.convert_simulation(fields, location)
            case {"eval": {"task": _}}:
                yield from inspect_log.convert_log(fields, location)
            case {"resourceSpans": _}:
                opentelemetry.collect_spans(fields, location, self._spans)
            case {"run_type": _}:
                langsmith.collect_runs(fields, location, self._runs)
            case {"messages": messages} | {"request": {"messages": messages}}:
                module = anthropic_messages if anthropic_messages.is_exchange(fields, messages) else openai_chat
                yield module.convert_exchange(fields, location, self._path.name)
            case {"input": list()} | {"input": _, "output": list()} | {"input": _, "response": {"output": _}}:
                self._responses.add_exchange(fields, location)
            case {"request": {"input": _}}:
                self._responses.add_exchange(fields, location)
            case {"object": "response"}:
                raise InputError(f"{location} is a response without its 'input', which holds the tools' replies")
            case _:
                raise InputError(f"{location} is of another kind: it has no {_EXPECTED_KEYS}")


def _wrap_message_list(document: object) -> object:
    """Return a bare list of messages or of Responses items as a request, and any other document unchanged."""
    match document:
        case [{"role": _} | {"type": _}, *_] if openai_responses.is_item_list(document):
            return {"input": document}
        case [{"role": _}, *_]:
            return {"messages": document}
    return document
