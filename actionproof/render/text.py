"""Text that is safe to print."""

_ALLOWED_CHARACTERS = (
    "\u00a0\u202f\u3000\u200c\u200d"  # the spaces and joiners of ordinary French, Japanese, Persian and emoji
)


def escape_control_characters(text: str) -> str:
    """Return `text` with control characters escaped, so that a terminal does not interpret them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in _ALLOWED_CHARACTERS else ascii(c)[1:-1] for c in text)
