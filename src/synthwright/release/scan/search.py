"""Searches each file for each type of leak, and filters out coincidental matches."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from synthwright.core.arrays import Ints
from synthwright.core.column import Column
from synthwright.core.errors import DataError
from synthwright.core.jit import iterate_on_threads
from synthwright.core.seed import SEED_BITS, Seed
from synthwright.core.spill import iterate_chunks
from synthwright.core.string_array import concatenate_strings, to_string_array
from synthwright.release.public_metadata import PublicPackage
from synthwright.release.scan import ngrams, text_extraction
from synthwright.release.scan.denylist import Denylist, LeakType
from synthwright.release.scan.wording import DocumentWording

LeakHit = tuple[LeakType, str | None]  # The type of leak, and its source column.

_COMMON_ROOT_DIRECTORIES = ("home", "Users", "mnt", "Volumes", "srv", "data", "tmp")
_MAX_REPORTED_HITS = 12
# Two common categories adjacent in a list must not match the rare one that combines them.
_ENTRY_SEPARATOR = re.compile(" [|=\N{MIDDLE DOT}] ")


class _LeakMatch(NamedTuple):
    leak: LeakType
    column_name: str
    token: str | float  # The confidential phrase or number.


def scan_package(
    package_directory: Path,
    package: PublicPackage,
    wording: DocumentWording,
    columns_by_table: Mapping[str, Sequence[Column]],
    denylist: Denylist,
    seed: Seed,
    local_directories: Sequence[Path],
    cleared_text: Sequence[str],
) -> None:
    """Raise `DataError` if a file in `package_directory` leaks a confidential value.

    The scan searches for the entries of `denylist`, for `seed` and for local paths, including the
    run's `local_directories`. `columns_by_table` has the data files' columns, named as in
    `package`. `wording` and `cleared_text` supply the allow-list.
    """
    columns = [column for each in columns_by_table.values() for column in each]
    scanner = _LeakScanner(
        package, wording, columns, denylist, seed, local_directories, cleared_text
    )
    data_files = {file.name: columns_by_table[file.table] for file in package.files}
    files_by_hit: dict[LeakHit, list[str]] = {}
    for path in sorted(package_directory.iterdir()):
        if path.name in data_files:
            contents = text_extraction.extract_data_file_text(path, data_files[path.name])
        else:
            contents = text_extraction.extract_document_text(path)
        for hit in dict.fromkeys(scanner.find_hits(path, contents)):
            files_by_hit.setdefault(hit, []).append(path.name)
    if files_by_hit:
        lines = [
            f"  {leak}{f' of {column}' if column else ''}, in {', '.join(names)}"
            for (leak, column), names in list(files_by_hit.items())[:_MAX_REPORTED_HITS]
        ]
        raise DataError(
            "\n".join(["The scan of the public package blocked the release. It found:", *lines])
            + "\nTake it out of the study's descriptions, labels and rules. If the value is no "
            "secret, list it under the column's `public`, or under `release.cleared_text`."
        )


class _LeakScanner:
    def __init__(
        self,
        package: PublicPackage,
        wording: DocumentWording,
        columns: Sequence[Column],
        denylist: Denylist,
        seed: Seed,
        local_directories: Sequence[Path],
        cleared_text: Sequence[str],
    ) -> None:
        self._denylist, self._cleared_text = denylist, cleared_text
        self._seed_encodings = _list_seed_encodings(seed)
        self._directory_prefixes = [
            f"{directory}/".encode() for directory in local_directories if len(directory.parts) > 2
        ]
        self._path_regex = _compile_path_pattern(local_directories)
        self._labels = {column.name: column.label or "" for column in package.columns}
        self._own_names = {
            f"{table.name}.{column.name}": column.name
            for table in package.tables
            for column in package.list_columns(table.name)
        }
        allowed_texts = [
            *_list_sizes(package),
            *denylist.allowed_codes,
            *self._labels,
            *cleared_text,
        ]
        self._allowed_numbers = ngrams.extract_numbers("\n".join(allowed_texts))
        search_texts = _collect_search_texts(denylist)
        self._sources = list(search_texts)
        self._phrases, self._source_ends = _select_phrases(search_texts.values(), allowed_texts)
        # A pool's label, such as "Other (rare)", is the one fixed wording in the data files.
        self._pool_tokens = _tokenize([column.pool_rare_as or "" for column in columns])
        self._fixed_tokens = self._pool_tokens | _tokenize(wording.fixed_lines)
        self._user_matches = self._find_user_matches(wording.user_texts)

    def find_hits(self, path: Path, contents: text_extraction.ExtractedText) -> Iterator[LeakHit]:
        texts = [*contents.lines, *(code for codes in contents.codes.values() for code in codes)]
        text = "\n".join(texts)
        for part in chain([text.encode()], text_extraction.iterate_raw_parts(path)):
            if any(encoding in part for encoding in self._seed_encodings):
                yield LeakType.SEED, None
            if any(directory in part for directory in self._directory_prefixes):
                yield LeakType.PATH, None
        if any(
            matched_path not in self._cleared_text
            for matched_path in self._path_regex.findall(text)
        ):
            yield LeakType.PATH, None
        for name, codes in contents.codes.items():
            if not set(codes).isdisjoint(self._denylist.rare_codes.get(name, ())):
                yield LeakType.CATEGORY, name
        allowed = self._pool_tokens if contents.codes else self._fixed_tokens
        for match in chain(self._match_phrases(texts), self._match_numbers(contents.lines)):
            is_allowed = match.token in allowed or self._is_in_other_label(match)
            if match in self._user_matches or not is_allowed:
                yield match.leak, match.column_name

    def _find_user_matches(self, user_texts: Sequence[str]) -> set[_LeakMatch]:
        """The matches in `user_texts` and column labels, to which the allow-list does not apply."""
        label_lines = [f"{name} | {label}" for name, label in self._labels.items()]
        label_matches = chain(self._match_phrases(label_lines), self._match_numbers(label_lines))
        return {
            *self._match_phrases(user_texts),
            *self._match_numbers(user_texts),
            *(
                match
                for match in label_matches
                if match.column_name in self._columns_by_label_token.get(match.token, ())
                or not self._is_in_other_label(match)
            ),
        }

    def _is_in_other_label(self, match: _LeakMatch) -> bool:
        """Whether another column's label explains `match`.

        A label can legitimately contain "Hispanic", or a word that is also a surname.
        """
        may_be_coincidence = match.leak is not LeakType.IDENTIFIER or str(match.token).isalpha()
        other_columns = self._columns_by_label_token.get(match.token, set()) - {match.column_name}
        return may_be_coincidence and bool(other_columns)

    def _match_phrases(self, texts: Sequence[str]) -> Iterator[_LeakMatch]:
        parts = (part for text in texts for part in _ENTRY_SEPARATOR.split(text))
        is_match = ngrams.match_ngrams(self._phrases, ngrams.extract_ngrams(parts))
        phrases = self._phrases.filter(is_match).to_pylist()
        sources = np.searchsorted(self._source_ends, np.flatnonzero(is_match), side="right")
        for source, phrase in zip(sources, phrases, strict=True):
            leak, name = self._sources[source]
            yield _LeakMatch(leak, name, phrase)

    def _match_numbers(self, lines: Sequence[str]) -> Iterator[_LeakMatch]:
        lines_by_number: dict[float, list[str]] = {}
        for line in lines:
            for number in ngrams.extract_numbers(line) - self._allowed_numbers:
                lines_by_number.setdefault(number, []).append(line)
        for name, extremes in self._denylist.extreme_numbers.items():
            for number in lines_by_number.keys() & set(extremes.tolist()):
                name_phrases = ngrams.build_search_phrases([self._own_names.get(name, name)])
                is_name_on_line = ngrams.match_ngrams(
                    name_phrases, ngrams.extract_ngrams(lines_by_number[number])
                )[0]
                if ngrams.is_distinctive_number(number) or is_name_on_line:
                    yield _LeakMatch(LeakType.EXTREME, name, number)

    @cached_property
    def _columns_by_label_token(self) -> Mapping[str | float, set[str]]:
        """For each n-gram and each number in a label, the columns whose label contains it."""
        columns: dict[str | float, set[str]] = {}
        for name, label in self._labels.items():
            for token in ngrams.extract_ngrams([label]) | ngrams.extract_numbers(label):
                columns.setdefault(token, set()).add(name)
        return columns


def _collect_search_texts(denylist: Denylist) -> dict[tuple[LeakType, str], Sequence[str]]:
    rare_texts = {
        name: [*codes, *denylist.rare_labels[name]] for name, codes in denylist.rare_codes.items()
    }
    return {
        **{(LeakType.IDENTIFIER, name): texts for name, texts in denylist.identifiers.items()},
        **{(LeakType.CATEGORY, name): texts for name, texts in rare_texts.items()},
        **{(LeakType.EXTREME, name): texts for name, texts in denylist.extreme_dates.items()},
    }


def _select_phrases(
    sources: Iterable[Sequence[str] | pa.Array], allowed_texts: Sequence[str]
) -> tuple[pa.Array, Ints]:
    """The distinctive phrases of `sources` outside `allowed_texts`, and where each source ends."""
    arrays, allowed_ngrams = (
        list(map(to_string_array, sources)),
        ngrams.extract_ngrams(allowed_texts),
    )
    texts = concatenate_strings(arrays)
    is_selected = np.zeros(len(texts), bool)

    def select_chunk(chunk: slice) -> pa.Array:
        phrases = ngrams.build_search_phrases(texts[chunk])
        is_allowed = ngrams.match_ngrams(phrases, allowed_ngrams)
        is_selected[chunk] = ngrams.flag_distinctive_phrases(phrases) & ~is_allowed
        return phrases.filter(is_selected[chunk])

    phrases = concatenate_strings(iterate_on_threads(select_chunk, iterate_chunks(len(texts))))
    masks = np.split(is_selected, np.cumsum(list(map(len, arrays)), dtype=int))
    return phrases, np.cumsum(list(map(np.count_nonzero, masks)))


def _tokenize(lines: Sequence[str]) -> set[str | float]:
    """The word n-grams and the numbers in `lines`."""
    return {*ngrams.extract_ngrams(lines), *ngrams.extract_numbers("\n".join(lines))}


def _list_sizes(package: PublicPackage) -> list[str]:
    """The package's dimensions and year, which a description may repeat."""
    sizes = [
        package.row_count,
        *(table.row_count for table in package.tables),
        package.implicate_count,
        len(package.columns),
        package.method.training_row_count,
    ]
    return [f"{size} {size:,}" for size in (*sizes, package.year)]


def _list_seed_encodings(seed: Seed) -> list[bytes]:
    """The text and binary encodings of `seed`.

    A short seed, which only a user would choose, has none, as it would match by coincidence.
    """
    secret = seed.reveal_secret()
    if secret.bit_length() < SEED_BITS // 2:
        return []
    secret_bytes = secret.to_bytes((secret.bit_length() + 7) // 8)
    return [*(format(secret, base).encode() for base in "dxX"), secret_bytes, secret_bytes[::-1]]


def _compile_path_pattern(local_directories: Sequence[Path]) -> re.Pattern[str]:
    local_roots = (path.name for path in Path("/").iterdir())
    roots = {
        *_COMMON_ROOT_DIRECTORIES,
        *local_roots,
        *(part for directory in local_directories for part in directory.parts[1:2]),
    }
    posix = rf"(?:(?<![\w./:-])(?:/(?:{'|'.join(map(re.escape, roots))})|~)|file:/)/"
    windows = r"\b[A-Za-z]:[\\/](?!/)|(?<!\S)\\\\(?=\w+\\)"
    return re.compile(rf"(?:{posix}|{windows})[\w./\\-]*\w")
