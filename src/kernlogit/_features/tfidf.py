"""Prose as TF-IDF features: words with word pairs, or the letter n-grams within words.

A term is known by a 32-bit hash, so a model holds no word in the clear.
"""

from __future__ import annotations

import base64
import re
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, count
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._base.types import Array
from .._tables.column_types.pooled import UNSPACED

# A word, a mark of punctuation, or one character of a script that has no spaces.
_TOKEN = re.compile(rf"[^\W{UNSPACED}]+|\S")
LETTER_LENGTHS = 3, 4, 5
# The texts that a term must be in.
_FEWEST_TEXTS = 2
# Past this number, only the commonest terms are kept.
_MOST_TERMS = 200_000
# The characters of text whose terms are counted together.
_CHUNK_LETTERS = 2**21
# Odd, and near 2^64 over the golden ratio, so it mixes well. Saved hashes depend on it.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Vocabulary(NamedTuple):
    """The hashes of the terms that are kept, and each one's weight."""

    terms: Array  # (terms,) uint32, sorted
    idf: Array  # (terms,) float32

    @classmethod
    def of(cls, texts: Array, by_letters: bool) -> Vocabulary:
        terms: Array = np.zeros(0, np.uint32)
        counts: Array = np.zeros(0)
        for part in _chunks(texts):
            matrix, own = _counts(part, by_letters)
            terms, places = np.unique(np.append(terms, own), return_inverse=True)
            counts = np.bincount(
                places, np.append(counts, np.bincount(matrix.indices, None, len(own)))
            )
        commonest = np.sort(np.argsort(-counts, kind="stable")[:_MOST_TERMS])
        kept = commonest[counts[commonest] >= _FEWEST_TEXTS]
        idf = 1 + np.log((1 + len(texts)) / (1 + counts[kept]))
        return cls(terms[kept], idf.astype(np.float32))

    def packed(self) -> str:
        return base64.b64encode(
            self.terms.astype("<u4").tobytes() + self.idf.astype("<f4").tobytes()
        ).decode()

    @classmethod
    def unpacked(cls, text: str) -> Vocabulary:
        terms, idf = np.split(np.frombuffer(base64.b64decode(text), "<u4"), 2)
        return cls(terms, idf.view("<f4"))

    def counts(self, texts: Array, by_letters: bool) -> sparse.csr_array:
        """(texts, terms): how often each term occurs."""
        matrix, own = _counts(texts, by_letters)
        places = np.searchsorted(self.terms, own).clip(max=len(self.terms) - 1).astype(np.int32)
        matrix.data *= (self.terms[places] == own)[matrix.indices]
        matrix.eliminate_zeros()
        parts = matrix.data, places[matrix.indices], matrix.indptr.astype(np.int32)
        return sparse.csr_array(parts, (len(texts), len(self.terms)))

    def weights(self, counts: Array, places: Array) -> Array:
        """Of the terms at these places, before a text's are scaled. A count c gives 1 + log c."""
        return (np.minimum(counts, 1) + np.log(np.maximum(counts, 1))) * self.idf[places]

    def features(self, texts: Array, by_letters: bool) -> Iterator[sparse.csr_array]:
        """(some texts, terms) in turn, with rows of unit length."""
        for part in _chunks(texts):
            matrix = self.counts(part, by_letters)
            matrix.data = self.weights(matrix.data, matrix.indices)
            lengths = np.sqrt(matrix.power(2).sum(axis=1))
            entries = matrix.data / np.repeat(lengths, np.diff(matrix.indptr))
            matrix.data = entries.astype(np.float32)
            yield matrix


def _chunks(texts: Array) -> list[Array]:
    ends = np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts))) // _CHUNK_LETTERS
    return np.split(texts, np.flatnonzero(np.diff(ends)) + 1)


def _counts(texts: Array, by_letters: bool) -> tuple[sparse.csr_array, Array]:
    """How often each term is in each text, and the terms."""
    split = str.split if by_letters else _TOKEN.findall
    tokens = [split(unicodedata.normalize("NFKC", text).casefold()) for text in texts]
    numbers: dict[str, int] = defaultdict(count().__next__)
    words = np.fromiter(map(numbers.__getitem__, chain.from_iterable(tokens)), np.int32)
    owners = np.repeat(np.arange(len(texts), dtype=np.int32), list(map(len, tokens)))
    if by_letters:  # each different word is cut up once
        of_words, terms = _tally(*_letter_ngrams(list(numbers)), len(numbers))
        used = sparse.csr_array((np.ones(len(words)), (owners, words)), (len(texts), len(numbers)))
        return used @ of_words, terms
    hashes = np.array(
        [zlib.crc32(word.encode(errors="surrogatepass")) for word in numbers], np.uint64
    )[words]
    paired = owners[1:] == owners[:-1]
    pairs = _top_bits((hashes[:-1] * _MULTIPLIER + hashes[1:])[paired])
    return _tally(
        np.append(owners, owners[1:][paired]),
        np.append(hashes.astype(np.uint32), pairs),
        len(texts),
    )


def _letter_ngrams(words: list[str]) -> tuple[Array, Array]:
    """The word that each n-gram is in, and its hash. A space marks each end of a word."""
    joined = "".join(f" {word} " for word in words).encode("utf-32-le", "surrogatepass")
    letters = np.frombuffer(joined, "<u4").astype(np.uint64)
    word_of = np.repeat(np.arange(len(words), dtype=np.int32), [len(word) + 2 for word in words])
    running = letters
    owners = []
    hashes = []
    for length in range(2, max(LETTER_LENGTHS) + 1):
        running = running[:-1] * _MULTIPLIER + letters[length - 1 :]
        if length in LETTER_LENGTHS:
            within = word_of[: len(running)] == word_of[length - 1 :]
            owners.append(word_of[: len(running)][within])
            hashes.append(_top_bits(running[within]))
    return np.concatenate(owners), np.concatenate(hashes)


def _top_bits(hashes: Array) -> Array:
    return (hashes * _MULTIPLIER >> np.uint64(32)).astype(np.uint32)


def _tally(owners: Array, hashes: Array, n_owners: int) -> tuple[sparse.csr_array, Array]:
    terms, places = np.unique(hashes, return_inverse=True)
    entries = np.ones(len(places)), (owners, places.astype(np.int32))
    return sparse.csr_array(entries, (n_owners, len(terms))), terms
