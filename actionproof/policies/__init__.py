"""Every kind of policy, by name."""

import copy
from collections.abc import Mapping
from pathlib import PurePath

from actionproof.claims.loading import ClaimReader, ReaderSpec, load_reader
from actionproof.episodes.policy import Policy
from actionproof.errors import PolicyError, make_missing_extra_error, make_unknown_name_error
from actionproof.guard.postcondition import Postcondition
from actionproof.loading import is_file_spec, load_object
from actionproof.models.options import ModelOptions
from actionproof.policies.agent import Agent, AgentPolicy
from actionproof.policies.function import FunctionPolicy, PolicyFunction
from actionproof.policies.scripts import SCRIPTS, ScriptPolicy
from actionproof.policies.shipped import BASE_MODEL as BASE_MODEL
from actionproof.policies.shipped import GUARD_SUFFIX
from actionproof.policies.shipped import SHIPPED_ADAPTERS as SHIPPED_ADAPTERS

LOCAL_POLICIES = [*SHIPPED_ADAPTERS, "base"]
NAMES = [*LOCAL_POLICIES, *SCRIPTS, "hf:MODEL", "openai:MODEL", "file.py:name"]
GUARDED_NAMES = [name + GUARD_SUFFIX for name in (*LOCAL_POLICIES, *SCRIPTS)]

type PolicySpec = str | Policy | Agent | PolicyFunction
type GuardSpec = str | Mapping[str, Postcondition] | None


def load_policy(
    spec: PolicySpec,
    *,
    adapter: str | None = None,
    base_url: str | None = None,
    options: ModelOptions | None = None,
    reader: ReaderSpec = None,
    guard: GuardSpec = None,
) -> Policy:
    """Load the policy that `spec` names.

    Args:
        spec: A name from `NAMES`, a `Policy`, an `Agent`, or a function of `(messages, tools)`.
        adapter: The directory of a LoRA adapter, for `base` and `hf:MODEL`.
        base_url: The endpoint of a policy or reader `openai:MODEL`.
        options: Sampling, concurrency and timeout options.
        reader: Classifies the final text of an agent, `openai:MODEL` or `hf:MODEL`. It overrides `Agent.reader`.
        guard: Postconditions to guard the policy with: a mapping, `file.py:name` or `builtin`. The last is the default
            for a built-in policy whose name is followed by `+guard`.

    Returns:
        The policy.

    Raises:
        InputError: `spec`, `reader` or `guard` cannot be loaded.
    """
    options = options or ModelOptions()
    name_suffix = ""
    if isinstance(spec, str) and spec.strip().lower() in GUARDED_NAMES:
        spec, name_suffix = spec.strip().lower().removesuffix(GUARD_SUFFIX), GUARD_SUFFIX
    elif guard is None:
        return _load_unguarded_policy(spec, adapter, base_url, options, reader)

    from actionproof.policies.guarding import BUILT_IN_GUARD, PostconditionGuard

    loaded_guard = PostconditionGuard(BUILT_IN_GUARD if guard is None else guard)
    policy = copy.copy(_load_unguarded_policy(spec, adapter, base_url, options, reader))  # `spec` stays unguarded
    policy.guard = loaded_guard
    policy.name += name_suffix
    return policy


def _load_unguarded_policy(
    spec: PolicySpec, adapter: str | None, base_url: str | None, options: ModelOptions, reader: ReaderSpec
) -> Policy:
    if not isinstance(spec, str):
        return _wrap_policy(spec, None, base_url, options, reader)
    name = spec.strip().lower()
    kind, _, model = spec.partition(":")
    if name in SCRIPTS:
        return ScriptPolicy(SCRIPTS[name])
    if kind.strip().lower() in ("hf", "openai") and model.strip():
        claim_reader = load_reader(reader, base_url, options)
        return _load_model(kind.strip().lower(), model.strip(), adapter, base_url, options, claim_reader)
    if name in LOCAL_POLICIES:
        try:
            from actionproof.policies.local import load_local_policy
        except ImportError as error:
            raise make_missing_extra_error(f"the policy {spec}", "model", error) from error
        return load_local_policy(name, adapter)
    if is_file_spec(spec):
        file_name = PurePath(spec).name  # a record holds no local path
        loaded = load_object(spec)
        # An agent runs in a host process only if it is passed on by name.
        return _wrap_policy(Agent(spec) if isinstance(loaded, Agent) else loaded, file_name, base_url, options, reader)
    raise make_unknown_name_error("policy", spec, NAMES)


def _load_model(
    kind: str, model: str, adapter: str | None, base_url: str | None, options: ModelOptions, reader: ClaimReader
) -> Policy:
    try:
        if kind == "openai":
            from actionproof.models.client import ChatClient
            from actionproof.policies.endpoint import EndpointPolicy

            return EndpointPolicy(ChatClient(model, base_url, options), options.concurrency, reader)
        from actionproof.policies.chat_model import load_chat_model
    except ImportError as error:
        raise make_missing_extra_error(f"the policy {kind}:MODEL", "model" if kind == "hf" else kind, error) from error
    return load_chat_model(model, adapter, options, reader)


def _wrap_policy(
    policy: object, name: str | None, base_url: str | None, options: ModelOptions, reader: ReaderSpec
) -> Policy:
    if isinstance(policy, Policy):
        return policy
    if isinstance(policy, Agent):
        return AgentPolicy(policy, options, base_url=base_url, reader=reader)
    name = name or str(getattr(policy, "__name__", type(policy).__name__))
    if not callable(policy):
        raise PolicyError(f"policy {name} must be a function of (messages, tools)")
    return FunctionPolicy(policy, name, options.timeout)
