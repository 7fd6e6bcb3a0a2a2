"""Split text into the tokens by which answers are compared: numbers by value, words, and single CJK characters."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal

type Token = str | Decimal

_CJK = "ぁ-ヿ㐀-䶿一-鿿"
_ALPHANUMERIC = rf"[^\W_{_CJK}]"
_UNITS = "usd|eur|gbp|jpy|cny|[km]?g|[kcm]m|ml|lbs?|oz|[kmgt]b"
_TOKEN = re.compile(
    rf"(?P<sign>(?<![^\s(\[=:$€£¥{_CJK}])-[$€£¥]?(?=\.?\d))?"
    rf"(?P<body>(?:(?<![\w.])\.(?=\d))?{_ALPHANUMERIC}+"
    # These separators stay inside a token, so that 7 is not in 7.5, 2024-01-07 or 7:30.
    rf"(?:(?:[.@]|(?<=\d)[-/:,](?=\d)){_ALPHANUMERIC}+)*(?:(?<=\d)[百千万億亿])?)"
    rf"|[{_CJK}]"
)
_WIDE_SEPARATOR_SUBSTITUTIONS = [  # before NFKC, which maps these characters to a space and a comma
    (re.compile(r"(?<=\d)[\u00a0\u202f\u2009'\u2019\uff0c](?=\d{3}(?!\d))"), ""),
    (re.compile("\uff0c"), " "),
]
_SUBSTITUTIONS = [
    (re.compile(r"\\(?=\W|_)"), ""),  # Markdown escapes
    (re.compile(r"[*`~]|(?<!\w)_+"), ""),  # Markdown emphasis
    (re.compile("\N{MINUS SIGN}"), "-"),
    (re.compile("(?<=\\d)[\u2010-\u2013](?=\\d)"), "-"),
    (re.compile(r"(?<=-\d\d-\d\d)t(?=\d\d:)"), " "),  # in an ISO 8601 timestamp
    (re.compile(rf"(?<=\d)(?=(?:{_UNITS})\b)|(?<=\b(?:usd|eur|gbp|jpy|cny))(?=\d)"), " "),
]
_LIST_MARKER = re.compile(r"^[ \t]*\d{1,2}[.)] +(?=\S)", re.MULTILINE)
_DECIMAL_POINT_NUMBER = re.compile(r"(?:0|[1-9]\d*|[1-9]\d{0,2}(?:,\d{2,3})*,\d{3})(?:\.\d+)?|\.\d+")
_DECIMAL_COMMA_NUMBER = re.compile(r"(?:0|[1-9]\d*|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d+)?")


def tokenize_text(text: str) -> list[Token]:
    """Return the tokens of `text`, without letter case, Markdown or punctuation."""
    for pattern, replacement in _WIDE_SEPARATOR_SUBSTITUTIONS:
        text = pattern.sub(replacement, text)
    text = unicodedata.normalize("NFKC", text).casefold()
    for pattern, replacement in _SUBSTITUTIONS:
        text = pattern.sub(replacement, text)
    if len(_LIST_MARKER.findall(text)) > 1:  # a single one may be the answer, as in "7. That is all of them."
        text = _LIST_MARKER.sub("", text)
    return [token for match in _TOKEN.finditer(text) for token in _parse_match(match)]


def contains_tokens(tokens: list[Token], expected_tokens: list[Token]) -> bool:
    """Return whether `expected_tokens` occurs in `tokens`, consecutively."""
    length = len(expected_tokens)
    return any(
        token == expected_tokens[0] and tokens[index : index + length] == expected_tokens
        for index, token in enumerate(tokens)
    )


def _parse_match(match: re.Match[str]) -> Iterator[Token]:
    body = match["body"]
    if body is None:
        yield match[0]
    elif (number := _parse_number(body)) is not None:
        yield number.copy_negate() if match["sign"] else number
    else:  # a word, or a list such as 5,6,7
        for part in body.split(","):
            number = _parse_number(part)
            yield part if number is None else number


def _parse_number(text: str) -> Decimal | None:
    """Parse 1,234.50 or 1.234,50. Digits with a leading zero, such as a postal code, are a word."""
    if _DECIMAL_POINT_NUMBER.fullmatch(text):
        return Decimal(text.replace(",", ""))
    if _DECIMAL_COMMA_NUMBER.fullmatch(text):
        return Decimal(text.replace(".", "").replace(",", "."))
    return None
