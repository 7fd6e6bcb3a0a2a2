"""Identities that tell whether a policy or a domain is the same in another run. They hold no path and no secret."""

import inspect
from contextlib import suppress
from pathlib import Path
from typing import Any

from actionproof.episodes.policy import Policy
from actionproof.errors import DomainError
from actionproof.loading import is_file_spec
from actionproof.policies.agent import Agent
from actionproof.sweeps.source_hash import combine_hashes, compute_source_hash, hash_bytes
from actionproof.sweeps.summary import Summary
from actionproof.world.domain import Domain


def get_policy_identity(policy: Policy, spec: object, reader: object = None) -> Summary:
    """Return the model, settings and code hash of `policy`, which was loaded from `spec` with `reader`."""
    source = policy.source
    model = {"base_model": source.base_model, "revision": source.revision, "adapter_hash": source.adapter_hash}
    identity = {**model, **policy.settings, "code": _hash_with_files(spec)}
    if reader and "reader" in identity:
        identity["reader_code"] = _hash_with_files(reader)
    if policy.guard:
        identity |= {"guard": policy.guard.name, "guard_code": _hash_with_files(*policy.guard.code_sources)}
    return {key: value for key, value in identity.items() if value is not None}


def get_domain_identity(domain: Domain, spec: object, with_data: bool) -> Summary:
    """Return the task names, code hash and prompt hash of `domain`, and with `with_data` its store's fingerprint.

    Raises:
        DomainError: The domain has no task.
    """
    if not domain.tasks:
        raise DomainError(f"domain {domain.name} has no task; add one with @domain.task")
    functions = [*(tool.function for tool in domain.function_executor.list_tools()), *domain.tasks.values()]
    code = hash_bytes(repr([_hash_with_files(spec, *functions), domain.ignore]).encode())
    if domain.file_hash:
        code = hash_bytes(f"{code} {domain.file_hash}".encode())
    data = domain.backend.get_fingerprint() if with_data else None
    identity: Summary = {"tasks": list(domain.tasks), "code": code, "data": data}
    if domain.system_prompt:
        identity["system_prompt"] = hash_bytes(domain.system_prompt.encode(errors="backslashreplace"))
    return identity


def compute_code_hash(spec: object) -> str | None:
    """Hash the file that `spec` names with the user's modules that it imports, or a live function's own source."""
    if isinstance(spec, str):
        return compute_source_hash([Path(spec.rpartition(":")[0]).expanduser()]) if is_file_spec(spec) else None
    try:
        return hash_bytes(inspect.getsource(_get_definition(spec)).encode())
    except (OSError, TypeError):  # defined in a REPL, or built in
        return None


def _hash_with_files(*specs: object) -> str | None:
    """As `compute_code_hash`, and with the files of live functions too, where their helpers and prompts are."""
    parts = [part for spec in specs for part in (vars(spec).values() if isinstance(spec, Agent) else [spec])]
    files = set()
    for part in parts:
        with suppress(OSError, TypeError):
            files.add(Path(inspect.getfile(_get_definition(part))))
    return combine_hashes([*filter(None, (*map(compute_code_hash, parts), compute_source_hash(files)))])


def _get_definition(spec: Any) -> Any:
    return inspect.unwrap(spec) if inspect.isroutine(spec) else type(spec)
