"""Remove secrets from text and from plain data, before either reaches a record, a file or a message."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

MASK = "***"
MIN_CREDENTIAL_LENGTH = 8  # a shorter value is usually a placeholder, such as OPENAI_API_KEY=none

_SECRET_NAME = re.compile(
    r"(?:.*[_-])?(?:\w*(?:key|password|passwd|passphrase)|token|secret|pass|authorization)|.+[_-]pwd", re.IGNORECASE
)
_URL_PASSWORD = re.compile(r"(://[^\s/:@]*:)([^\s/]+)(?=@)")
_DSN_PASSWORD = re.compile(r"\b(?:password|pwd)=([^\s;&]+)", re.IGNORECASE)


class Redactor:
    """Replaces known secrets, and the password of any URL, with `MASK`.

    A secret is also matched where it is percent-encoded or JSON-escaped. One shorter than `MIN_CREDENTIAL_LENGTH` is
    matched only as a whole token.

    Args:
        secrets: The values to replace.
        redacts_urls: False to keep URL passwords that are not among `secrets`, as in a tool call's arguments.
    """

    def __init__(self, secrets: Iterable[str], redacts_urls: bool = True) -> None:
        longest_first = sorted(set(filter(None, secrets)), key=len, reverse=True)
        self._pattern = re.compile("|".join(map(_build_secret_pattern, longest_first)) or "(?!)")
        self._redacts_urls = redacts_urls

    def redact_text(self, text: str) -> str:
        """Return `text` with each secret masked."""
        text = self._pattern.sub(MASK, text)
        return _URL_PASSWORD.sub(rf"\1{MASK}", text) if self._redacts_urls else text

    def redact_document(self, document: object) -> Any:
        """Return a copy of JSON-like data in which `redact_text` is applied to every string and every key."""
        if isinstance(document, str):
            return self.redact_text(document)
        if isinstance(document, dict):
            return {self.redact_document(key): self.redact_document(value) for key, value in document.items()}
        return list(map(self.redact_document, document)) if isinstance(document, list) else document


def is_secret_name(name: object) -> bool:
    """Whether a variable or an argument with this name, such as `HF_TOKEN`, is expected to hold a secret."""
    return bool(_SECRET_NAME.fullmatch(str(name)))


def find_secrets(value: object, name: str = "") -> Iterator[str]:
    """Find the credentials in environment variables or keyword arguments, at any depth.

    Args:
        value: A mapping, a list or a string.
        name: The key under which `value` is stored.

    Yields:
        Each string under a secret's name, and each password in a URL or a connection string. Values shorter than
        `MIN_CREDENTIAL_LENGTH`, such as `answer_key="label"`, are omitted.
    """
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from find_secrets(item, str(key))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from find_secrets(item, name)
    elif isinstance(value, str):
        candidates = [match[2] for match in _URL_PASSWORD.finditer(value)] + _DSN_PASSWORD.findall(value)
        if is_secret_name(name):
            candidates.append(value.strip())
        yield from (candidate for candidate in candidates if len(candidate) >= MIN_CREDENTIAL_LENGTH)


def mask_secret_fields(value: object) -> object:
    """Return a copy of nested arguments in which each value under a secret's name is `MASK`."""
    if isinstance(value, Mapping):
        return {name: MASK if is_secret_name(name) else mask_secret_fields(item) for name, item in value.items()}
    return list(map(mask_secret_fields, value)) if isinstance(value, list | tuple) else value


def _build_secret_pattern(secret: str) -> str:
    pattern = "".join(map(_build_character_pattern, secret))
    return pattern if len(secret) >= MIN_CREDENTIAL_LENGTH else rf"(?<![^\W_]){pattern}(?![^\W_])"


def _build_character_pattern(character: str) -> str:
    percent_encoded = "".join(f"%{byte:02x}" for byte in character.encode(errors="replace"))
    spellings = [re.escape(character), rf"(?i:{percent_encoded}|\\u{ord(character):04x})"]
    if character in '"\\/':
        spellings.insert(0, re.escape(f"\\{character}"))
    if character == " ":
        spellings.append(r"\+")
    return f"(?:{'|'.join(spellings)})"
