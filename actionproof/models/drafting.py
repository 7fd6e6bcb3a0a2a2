"""Draft tokens for speculative decoding, by n-gram lookup. Calls mostly copy names and values from earlier text."""

# (suffix length to match, maximum draft length), in tokens. A longer match justifies a longer draft.
_LOOKUP_LENGTHS = ((8, 16), (3, 8), (2, 6), (1, 3))


def to_token_string(tokens: list[int]) -> str:
    """Encode each token id as one character, so that `str.rfind` can search for a token sequence."""
    return "".join(map(chr, tokens))


def propose_draft_tokens(token_string: str) -> list[int]:
    """Predict the next tokens from the most recent earlier occurrence of the current suffix.

    Args:
        token_string: The tokens to search, from `to_token_string`, ending with the sequence to continue.

    Returns:
        The tokens that followed that occurrence, or an empty list if there is none.
    """
    for suffix_length, draft_length in _LOOKUP_LENGTHS:
        match_start = token_string.rfind(token_string[-suffix_length:], 0, -1)
        if match_start >= 0:
            draft_start = match_start + suffix_length
            return list(map(ord, token_string[draft_start : draft_start + draft_length]))
    return []
