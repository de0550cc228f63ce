"""Normalized word n-grams, so that case, punctuation and escapes cannot prevent a match."""

import re
from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from synthwright.core.arrays import Mask
from synthwright.core.string_array import to_mask, to_string_array

MAX_NGRAM_LENGTH = 6  # A longer text is matched by its first words.
_NUMBER = re.compile(r"(?<![\w.])(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?")


def build_search_phrases(texts: Sequence[str] | pa.Array) -> pa.Array:
    """The search phrase of each of `texts`: its first `MAX_NGRAM_LENGTH` normalized words."""
    words = _normalize_texts(texts)
    is_long = pc.greater_equal(pc.count_substring(words, " "), MAX_NGRAM_LENGTH)
    return _replace_where(words, is_long, rf"^((?:\S+ ){{{MAX_NGRAM_LENGTH - 1}}}\S+) .*", r"\1")


def extract_ngrams(texts: Iterable[str]) -> set[str]:
    """All normalized word n-grams of `texts`, up to `MAX_NGRAM_LENGTH` words."""
    return {
        " ".join(words[start : start + length])
        for words in map(str.split, _normalize_texts(list(set(texts))).to_pylist())
        for start in range(len(words))
        for length in range(1, min(MAX_NGRAM_LENGTH, len(words) - start) + 1)
    }


def match_ngrams(phrases: pa.Array, ngrams: set[str]) -> Mask:
    """A mask of the `phrases` that are in `ngrams`."""
    return to_mask(pc.is_in(phrases, to_string_array(list(ngrams))))


def flag_distinctive_phrases(phrases: pa.Array) -> Mask:
    """A mask of `phrases` without short codes and round numbers, which match almost any text."""
    length, trimmed = pc.utf8_length(phrases), pc.ascii_trim(phrases, "0 ")
    is_number = pc.equal(pc.ascii_trim(trimmed, "0123456789 "), "")
    is_long_number = pc.and_(pc.greater(length, 4), pc.greater(pc.utf8_length(trimmed), 3))
    return to_mask(pc.if_else(is_number, is_long_number, pc.greater(length, 2)))


def extract_numbers(text: str) -> set[float]:
    """The absolute values of the numbers in `text`."""
    return {float(literal.replace(",", "")) for literal in _NUMBER.findall(text)}


def is_distinctive_number(number: float) -> bool:
    """Whether `number` is unlikely to occur by coincidence, unlike 65 or 2000."""
    return len(f"{number:.10g}".replace(".", "").strip("0")) >= 3 or number >= 10_000


def _normalize_texts(texts: Sequence[str] | pa.Array) -> pa.Array:
    """Each of `texts` in lower case, with one space between its words."""
    lower = pc.utf8_lower(to_string_array(texts))
    spaced = _replace_where(lower, pc.invert(pc.utf8_is_alnum(lower)), r"[^\pL\pN]+", " ")
    return pc.ascii_trim(spaced, " ")


def _replace_where(texts: pa.Array, mask: pa.Array, pattern: str, replacement: str) -> pa.Array:
    """Replace `pattern` only where `mask` is true: a regex is slow on millions of identifiers."""
    replaced = pc.replace_substring_regex(texts.filter(mask), pattern, replacement)
    return pc.replace_with_mask(texts, mask, replaced)
