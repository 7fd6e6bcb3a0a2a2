"""The host: a subprocess that imports an agent once, and plays many of its episodes at a time.

The first request names the agent, and is answered by its description or by `{"error": message}`. Each later request is
`[method, request_id, *arguments]`, for a method of `_Host`. Each later response is `[request_id, event_type, fields]`.
"""

import hashlib
import threading
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from actionproof.claims.loading import load_reader
from actionproof.errors import InputError, ProviderError, format_exception
from actionproof.loading import load_object
from actionproof.models.options import ModelOptions
from actionproof.policies.agent_events import AgentEvent, Crashed, Misused, Returned
from actionproof.policies.agent_loading import Agent, require_callable
from actionproof.policies.agent_pickling import decode_interface
from actionproof.policies.agent_run import ThreadRun, redact_api_keys
from actionproof.runtime.subprocesses import Channel, connect_to_parent


def serve_agent() -> None:
    """Run the host until its parent closes the channel. It then exits normally, so the agent's exit handlers run."""
    channel = connect_to_parent()
    with suppress(EOFError):
        request = channel.receive()
        try:
            host = _Host(channel, request["name"], ModelOptions(**request["options"]))
        except InputError as error:
            return channel.send({"error": redact_api_keys(str(error))})
        channel.send(host.description)
        while True:
            method, *arguments = channel.receive()
            getattr(host, method)(*arguments)


class _Host:
    """Handles the parent's requests. No handler waits for the agent, so that its episodes do not delay each other."""

    def __init__(self, channel: Channel, name: str, options: ModelOptions) -> None:
        self._channel = channel
        self._runs: dict[int, ThreadRun] = {}
        agent = _resolve_agent(name)
        self._function: Any = agent.function
        # The parent loads a reader given by name, since it knows `--base-url`. A reader function stays here.
        reader_name = agent.reader if isinstance(agent.reader, str) else None
        self._reader = load_reader(None if reader_name else agent.reader, options=options)
        has_reader_function = agent.reader is not None and not reader_name
        self.description = {
            "deterministic": bool(agent.deterministic),
            "reader_name": reader_name,
            "reader_settings": dict(self._reader.settings) if has_reader_function else None,
            "reader_is_deterministic": self._reader.is_deterministic,
            "source_hash": _hash_source(name),
        }

    def start_run(self, request_id: int, instruction: str, encoded_interfaces: list[str]) -> None:
        on_event = partial(self._send_event, request_id)
        try:
            interfaces = [decode_interface(text) for text in encoded_interfaces]
        except Exception as error:
            return on_event(
                Misused(f"the agent's process cannot load the types of the tools: {format_exception(error)}")
            )
        self._runs[request_id] = ThreadRun(self._function, instruction, interfaces, on_event)

    def send_reply(self, request_id: int, call_id: int, reply: str | None) -> None:
        self._runs[request_id].send_reply(call_id, reply)

    def close_request(self, request_id: int, is_stuck: bool) -> None:
        if run := self._runs.pop(request_id, None):
            run.close(is_stuck=False)
            if is_stuck:  # so that it does not slow the remaining episodes until this process is killed
                threading.Thread(target=run.close, args=(True,), daemon=True).start()

    def classify_text(self, request_id: int, text: str, instruction: str) -> None:
        def send_status() -> None:
            try:
                status = self._reader.classify(text, instruction)
                self._send_event(request_id, Returned(status))
            except ProviderError as error:
                self._send_event(request_id, Crashed(redact_api_keys(str(error))))
            except InputError as error:
                self._send_event(request_id, Misused(redact_api_keys(str(error))))

        threading.Thread(target=send_status, daemon=True).start()

    def _send_event(self, request_id: int, event: AgentEvent) -> None:
        self._channel.send([request_id, type(event).__name__, event])


def _resolve_agent(name: str) -> Agent:
    """Load `file.py:name`, which is a function or an `Agent`, and return an `Agent` that holds the function."""
    loaded: Any = load_object(name)
    agent = loaded if isinstance(loaded, Agent) else Agent(loaded)
    function: Any = load_object(agent.function) if isinstance(agent.function, str) else agent.function
    require_callable(function, Path(name).name)
    return replace(agent, function=function)


def _hash_source(name: str) -> str:
    return hashlib.sha256(Path(name.rpartition(":")[0]).expanduser().read_bytes()).hexdigest()
