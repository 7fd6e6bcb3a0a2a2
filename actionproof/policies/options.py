"""Which options apply to which policies."""

from collections.abc import Collection

from actionproof.errors import InputError
from actionproof.policies.shipped import GUARD_SUFFIX


def get_policy_kind(spec: object) -> str:
    """A policy's name up to its colon or `+guard`, such as `careful` or `openai`."""
    return spec.partition(":")[0].strip().lower().removesuffix(GUARD_SUFFIX) if isinstance(spec, str) else ""


def accepts_adapter(spec: object) -> bool:
    return get_policy_kind(spec) in ("base", "hf")


def validate_model_options(
    specs: Collection[object], adapter: str | None, base_url: str | None, reader: object = None
) -> None:
    """Reject an option that no policy or reader would use.

    Args:
        specs: The policies. The reader of an `Agent` among them counts as a reader.
        adapter: The value of `--adapter`.
        base_url: The value of `--base-url`.
        reader: The value of `--reader`.

    Raises:
        InputError: `adapter`, `base_url` or `reader` would be ignored.
    """
    if adapter and not any(map(accepts_adapter, specs)):
        raise InputError("--adapter needs the policy base or hf:MODEL")
    if reader and all(isinstance(spec, str) and get_policy_kind(spec) not in ("openai", "hf") for spec in specs):
        raise InputError("--reader needs an --agent, or the policy openai:MODEL or hf:MODEL")
    readers = [reader, *(getattr(spec, "reader", None) for spec in specs)]
    if base_url and "openai" not in map(get_policy_kind, [*specs, *readers]):
        raise InputError("--base-url needs the policy openai:MODEL or the reader openai:MODEL")
