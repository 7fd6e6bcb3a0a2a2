"""Deterministic replacements for SQLite's built-in time and random functions."""

import atexit
import random
import sqlite3
import threading
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

from actionproof.backends.protocol import DEFAULT_NOW
from actionproof.errors import DomainError

_TIME_FUNCTIONS = ("date", "time", "datetime", "julianday", "unixepoch", "strftime", "timediff")
_TIME_KEYWORDS = {"current_date": "date", "current_time": "time", "current_timestamp": "datetime"}
_BUILTIN_CONNECTION_LOCK = threading.Lock()


class SeededRandom:
    """Implements SQL's `random()` and `randomblob()`. It is reseeded for each call, so replays draw equal values.

    Attributes:
        call_count: How many values it has generated, over all seeds.
    """

    def __init__(self) -> None:
        self.call_count = 0
        self.reseed(lambda: "")

    def reseed(self, get_seed: Callable[[], str]) -> None:
        """Restart the sequence. `get_seed` is called on first use, because most tools draw no random values."""
        self._get_seed = get_seed
        self._generator: random.Random | None = None

    def generate_blob(self, byte_count: int) -> bytes:
        """Return `byte_count` random bytes, and at least one, as `randomblob()` does."""
        self.call_count += 1
        self._generator = self._generator or random.Random(self._get_seed())
        return self._generator.randbytes(max(int(byte_count), 1))

    def generate_integer(self) -> int:
        """Return a signed 64-bit integer, as `random()` does."""
        return int.from_bytes(self.generate_blob(8), signed=True)


def install_deterministic_functions(db: sqlite3.Connection, seeded_random: SeededRandom, now: str) -> None:
    """Override the functions of `db` whose results would differ between runs.

    Args:
        db: The connection to modify.
        seeded_random: The source of random values.
        now: The current time for all date and time functions. Local time equals UTC.

    Raises:
        DomainError: SQLite cannot parse `now`.
    """
    if call_builtin_function("datetime", now) is None:
        raise DomainError(f"now={now!r} is not a time such as {DEFAULT_NOW!r}")

    @lru_cache(maxsize=4096, typed=True)
    def call_at_fixed_time(function_name: str, *arguments: Any) -> Any:
        values = [now if str(value).lower() == "now" else value for value in arguments]
        values = [value for value in values if str(value).lower() not in ("localtime", "utc")]
        time_index = 1 if function_name == "strftime" else 0
        if len(values) == time_index or str(values[time_index]).lower() in ("subsec", "subsecond"):
            values.insert(time_index, now)  # an omitted time value means "now"
        return call_builtin_function(function_name, *values)

    for name in _TIME_FUNCTIONS:
        argument_count = 2 if name == "timediff" else -1
        db.create_function(name, argument_count, partial(call_at_fixed_time, name), deterministic=True)
    for keyword, name in _TIME_KEYWORDS.items():
        db.create_function(keyword, 0, partial(call_at_fixed_time, name))
    db.create_function("random", 0, seeded_random.generate_integer)
    db.create_function("randomblob", 1, seeded_random.generate_blob)


def call_builtin_function(function_name: str, *arguments: Any) -> Any:
    """Return the result of SQLite's original function `function_name`, called on a connection with no overrides."""
    placeholders = ",".join("?" * len(arguments))
    with _BUILTIN_CONNECTION_LOCK:
        return _get_builtin_connection().execute(f"SELECT {function_name}({placeholders})", arguments).fetchone()[0]


@cache
def _get_builtin_connection() -> sqlite3.Connection:
    db = sqlite3.connect(":memory:", check_same_thread=False)
    atexit.register(db.close)
    return db
