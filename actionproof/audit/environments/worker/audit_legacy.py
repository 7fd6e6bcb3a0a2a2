"""The adapter for the `load_environment` API, from verifiers 0.1.11 to 0.3."""

import copy
import inspect
import json
import logging
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from functools import cache
from http.client import HTTPConnection
from types import ModuleType
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import verifiers as vf
from audit_headers import list_withheld_variables
from verifiers.clients import resolve_client

SWALLOWED_ERRORS: ContextVar[list[str]] = ContextVar("swallowed")


class SwallowedErrorHandler(logging.Handler):
    """Records the exceptions that a rubric logs and converts to a reward of 0."""

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if text.startswith("Error calling") and (error := sys.exc_info()[1]):
            name = text.partition("function ")[2].partition(":")[0]
            SWALLOWED_ERRORS.get([]).append(f"{name} raised {type(error).__name__}: {error}")


@cache
def get_client(url: str, api_key: str, is_probe: bool) -> Any:
    """Return the cached verifiers client for the model at `url`."""
    os.environ["AUDIT_API_KEY"] = api_key or "none"
    with patch.dict(os.environ):
        for name in list_withheld_variables(url):
            del os.environ[name]
        client = resolve_client(vf.ClientConfig(api_base_url=url, api_key_var="AUDIT_API_KEY", max_retries=2))
    if is_probe:  # OpenAI's transport would take three quarters of a probe's time
        connection = HTTPConnection(urlsplit(url).netloc)

        async def post_request(path: str, *, body: object, cast_to: Any, **_: object) -> Any:
            connection.request("POST", path, json.dumps(body, default=str).encode())
            response = json.load(connection.getresponse())
            if "error" in response:
                raise RuntimeError(response["error"]["message"])
            return cast_to.model_validate(response)

        client.client.chat.completions._post = post_request
    return client


def flatten_rubrics(rubric: Any) -> list[Any]:
    """Return `rubric` and all rubrics nested in it."""
    children = [*getattr(rubric, "rubrics", []), *(env.rubric for env in getattr(rubric, "env_map", {}).values())]
    return [rubric, *(leaf for part in children for leaf in flatten_rubrics(part))]


class EnvironmentAdapter:
    """Builds the environment of `module` with `arguments`, and reads up to `max_row_count` rows."""

    def __init__(self, module: ModuleType, arguments: dict[str, Any], max_row_count: int) -> None:
        self.module = module
        self.env = module.load_environment(**arguments)
        if not isinstance(self.env, vf.Environment):
            raise TypeError(f"load_environment returned {type(self.env).__name__}, not an Environment")
        splits = [data for data in (self.env.build_dataset(), self.env.build_eval_dataset()) if data is not None]
        self.total_row_count = len(splits[0])
        self.examples, *evaluation_splits = (
            data.select(range(min(len(data), max_row_count))).to_list() for data in splits
        )
        self.evaluation_examples = evaluation_splits[0] if evaluation_splits else []
        taskset = getattr(self.env, "taskset", None)
        if getattr(taskset, "eval_source", "not a taskset") is None:
            self.evaluation_examples = []  # a taskset with no evaluation split returns its training rows
        logger = logging.getLogger("verifiers")
        if not any(isinstance(handler, SwallowedErrorHandler) for handler in logger.handlers):
            logger.addHandler(SwallowedErrorHandler())

    def describe_environment(self) -> dict[str, Any]:
        """Return the fields of an `EnvironmentInfo`."""
        parser = self.env.parser
        parts = flatten_rubrics(self.env.rubric)
        weighted_functions = [
            function for part in parts for function, weight in zip(part.funcs, part.weights, strict=False) if weight
        ]
        # Some environments store the row's index in the answer column, as a lookup key.
        is_answer_index = len(self.examples) > 9 and all(
            str(example.get("answer")) == str(index) for index, example in enumerate(self.examples)
        )
        return {
            "api": "load_environment",
            "module_file": self.module.__file__,
            "total_row_count": self.total_row_count,
            "rows": [convert_row(example, is_answer_index) for example in self.examples],
            "evaluation_rows": [convert_row(example, is_answer_index) for example in self.evaluation_examples],
            "reward_docstrings": {
                getattr(function, "__name__", "reward"): inspect.getdoc(function) or ""
                for function in weighted_functions
            },
            "has_turn_limit": getattr(self.env, "max_turns", 1) > 0,
            "parser_tags": parser.get_fields() if hasattr(parser, "get_fields") else [],
        }

    @asynccontextmanager
    async def open_session(self, url: str, api_key: str, is_probe: bool) -> AsyncIterator[Any]:
        """Yield a function that plays a group with verifiers' `run_group`, as its evaluator and trainers do."""
        client = get_client(url, api_key, is_probe)

        async def run_group(row_index: int, model: str, size: int) -> list[dict[str, Any]]:
            SWALLOWED_ERRORS.set(swallowed := list[str]())
            group = [copy.deepcopy(self.examples[row_index]) for _ in range(size)]
            outputs = await self.env.run_group(group, client, model, dict(self.env.sampling_args))
            return [self.convert_rollout(output) | {"swallowed": swallowed} for output in outputs]

        yield run_group

    def convert_rollout(self, output: dict[str, Any]) -> dict[str, Any]:
        """Return the fields of a `RolloutRecord`."""
        timing = output["timing"]
        usage = output.get("token_usage") or {}
        messages = output["completion"] or []
        try:
            parsed = bool(self.env.parser.parse_answer(messages)) if type(self.env.parser) is not vf.Parser else None
        except Exception:
            parsed = False
        return {
            "messages": messages if isinstance(messages, list) else [{"role": "assistant", "content": messages}],
            "reward": output["reward"],
            "parts": output["metrics"] or {},
            "error": (output["error"] or {}).get("error_chain_repr"),
            "truncated": output["is_truncated"],
            "parsed": parsed,
            "seconds": timing["total"] if "total" in timing else timing["total_ms"] / 1000,
            "model_seconds": timing["model"]["duration"] if "model" in timing else timing["generation_ms"] / 1000,
            "input_tokens": usage.get("input_tokens", 0),
            "output_tokens": usage.get("output_tokens", 0),
        }


def convert_row(example: dict[str, Any], is_answer_index: bool) -> dict[str, Any]:
    """Return the fields of a `Row`."""
    excluded_names = ["prompt", "question", "example_id", "task", *["answer"] * is_answer_index]
    fields = {name: value for name, value in example.items() if name not in excluded_names}
    return {"prompt": example.get("prompt"), "fields": fields}
