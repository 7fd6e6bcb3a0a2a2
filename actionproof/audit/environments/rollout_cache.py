"""A cache of a model's rollouts, from which an interrupted audit resumes."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from actionproof.audit.environments.records import RolloutRecord
from actionproof.runtime.result_cache import ResultCache, make_cache_key


@dataclass(frozen=True)
class RolloutCache:
    """A view of a `ResultCache` of rollouts, limited to the keys that are derived from `key_prefix`."""

    results: ResultCache[list[RolloutRecord]]
    key_prefix: str = ""

    @classmethod
    def open(cls, path: Path | None) -> Self:
        """Open the cache file at `path`. With None, the cache stores nothing."""
        return cls(ResultCache(path, _encode_rollouts, _decode_rollouts))

    def with_key_prefix(self, *inputs: object) -> Self:
        """Return a view that holds only the rollouts that were stored with the same `inputs`."""
        serialized_inputs = json.dumps(inputs, sort_keys=True, default=str)
        return replace(self, key_prefix=make_cache_key(self.key_prefix, serialized_inputs))

    def get_rollouts(self, key: object) -> list[RolloutRecord]:
        """Return the rollouts that an earlier audit stored under `repr(key)`, or an empty list."""
        return self.results.stored_results.get(make_cache_key(self.key_prefix, repr(key)), [])

    def store_rollouts(self, key: object, rollouts: list[RolloutRecord]) -> None:
        """Store `rollouts` under `repr(key)`, unless one of them has an error."""
        self.results.store_results({make_cache_key(self.key_prefix, repr(key)): rollouts})


def _encode_rollouts(rollouts: list[RolloutRecord]) -> dict[str, object] | None:
    if any(rollout.error for rollout in rollouts):  # the error may be transient, so a rerun plays them again
        return None
    return {"rollouts": [rollout.model_dump_json() for rollout in rollouts]}


def _decode_rollouts(fields: dict[str, Any]) -> list[RolloutRecord]:
    return [RolloutRecord.model_validate_json(text) for text in fields["rollouts"]]
