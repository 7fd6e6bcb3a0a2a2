"""The target process. It runs in the target's Python, 3.11 or later, and imports nothing from ActionProof.

Each line of stdin is a JSON request. The response is any number of `{"item": ...}` lines, then `{"end": ...}`.
"""

import asyncio
import builtins
import gc
import importlib
import io
import json
import os
import resource
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

WORKING_DIRECTORY = os.getcwd() + os.sep


def describe_error(error: BaseException) -> dict[str, Any]:
    """Return the text of `error` and its causes, with the last line of the target in their tracebacks."""
    chain: list[BaseException] = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    frames = [
        frame
        for exception in chain
        for frame in traceback.extract_tb(exception.__traceback__)
        if Path(frame.filename).parent != Path(__file__).parent and not frame.filename.startswith("<")
    ]
    frames = [frame for frame in frames if "site-packages" not in frame.filename] or frames
    location = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return {"error": " <- ".join(f"{type(exception).__name__}: {exception}" for exception in chain) + location}


def convert_to_json(value: Any) -> Any:
    """Convert a value that `json` cannot serialize."""
    return value.model_dump(exclude_none=True) if hasattr(value, "model_dump") else str(value)


def load_environment(request: dict[str, Any]) -> Any:
    """Import the target, and return it in the `EnvironmentAdapter` for its API."""
    sys.path[1:1] = request["import_paths"]
    search_paths = [*request["import_paths"], os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, search_paths))  # for the tool servers that verifiers starts
    importlib.invalidate_caches()
    module = importlib.import_module(request["module_name"])
    adapter_module = importlib.import_module("audit_legacy" if hasattr(module, "load_environment") else "audit_current")
    return adapter_module.EnvironmentAdapter(module, request["arguments"], request["max_row_count"])


async def run_groups(adapter: Any, request: dict[str, Any], send_message: Callable[[object], None]) -> None:
    """Play the groups of rollouts in `request`, and send each when it ends."""
    semaphore = asyncio.Semaphore(request["concurrency"])

    async def run_and_send_group(group_index: int, group: dict[str, Any]) -> None:
        async with semaphore:
            try:
                rollouts = await run_group(group["row_index"], group["model"], group["size"])
            except Exception as error:
                rollouts = [describe_error(error)] * group["size"]
        send_message({"item": [group_index, rollouts]})

    async with adapter.open_session(request["url"], request["api_key"], request["is_probe"]) as run_group:
        await asyncio.gather(*(run_and_send_group(index, group) for index, group in enumerate(request["groups"])))


@contextmanager
def track_file_access() -> Iterator[set[str]]:
    """Yield a set that collects the paths under the working directory that are passed to `open` or `os.stat`."""
    accessed_paths: set[str] = set()

    def wrap_function(function: Callable[..., Any]) -> Callable[..., Any]:
        def record_and_call(*arguments: Any, **options: Any) -> Any:
            if arguments and isinstance(arguments[0], str | Path):
                path = os.path.abspath(arguments[0])
                if path.startswith(WORKING_DIRECTORY):
                    accessed_paths.add(path)
            return function(*arguments, **options)

        return record_and_call

    with ExitStack() as stack:
        for module, name in ((builtins, "open"), (io, "open"), (os, "stat")):
            stack.enter_context(patch.object(module, name, wrap_function(getattr(module, name))))
        yield accessed_paths


@contextmanager
def preserve_files(names: list[str]) -> Iterator[None]:
    """On exit, restore the content of each file in `names`, and delete each that did not exist."""
    original_contents = {path: path.read_bytes() if path.is_file() else None for path in map(Path, names)}
    yield
    for path, content in original_contents.items():
        if content is None:
            path.unlink(missing_ok=True)
        else:
            path.write_bytes(content)


def main() -> None:
    """Serve requests until stdin closes. The argument is the memory limit in bytes."""
    memory_bytes = int(sys.argv[1])
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    # The protocol takes over stdin and stdout. The target reads an empty stdin, and prints to stderr.
    requests = os.fdopen(os.dup(0))
    responses = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def send_message(message: object) -> None:
        print(json.dumps(message, default=convert_to_json), file=responses, flush=True)

    event_loop = asyncio.new_event_loop()
    adapter = None
    gc.set_threshold(100_000)  # garbage collection slows the import of verifiers
    for request in map(json.loads, requests):
        try:
            if request["method"] == "get_versions":
                version = importlib.import_module("verifiers").__version__
                send_message({"end": {"verifiers": version, "python": "{}.{}".format(*sys.version_info)}})
            elif request["method"] == "load_environment":
                adapter = load_environment(request)
                send_message({"end": adapter.describe_environment()})
            else:
                with preserve_files(request["preserved_files"]), track_file_access() as paths:
                    event_loop.run_until_complete(run_groups(adapter, request, send_message))
                send_message({"end": {"accessed_files": sorted(path for path in paths if not os.path.isdir(path))}})
        except (Exception, SystemExit) as error:
            send_message({"end": describe_error(error)})


if __name__ == "__main__":
    main()
