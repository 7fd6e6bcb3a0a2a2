"""Spoil a JSON document in one place."""

from hypothesis import strategies as st

_TEXTS = st.sampled_from(["", "user", "finish", "\ud83d", "\x1b[2J"])
_ATOMS = st.none() | st.booleans() | st.integers() | st.sampled_from([10**400, float("nan")]) | st.floats() | _TEXTS
ARBITRARY_JSON = st.recursive(
    _ATOMS, lambda x: st.lists(x, max_size=2) | st.dictionaries(st.just("type"), x), max_leaves=3
)


def corrupt_document(document, rng, replacement):
    container, key = rng.choice(list(_iterate_members(document)))
    container[key] = replacement
    return document


def _iterate_members(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _iterate_members(value[key])
