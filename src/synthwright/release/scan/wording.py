"""Separates the documents' fixed wording from the text that the study supplies."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from synthwright.release.public_metadata import (
    PublicCode,
    PublicColumn,
    PublicPackage,
    UseAssessment,
)
from synthwright.release.scan.text_extraction import parse_document

# A number, so that the snippets take their branch for numeric missing codes.
_PLACEHOLDER = "0"


@dataclass(frozen=True, repr=False)
class DocumentWording:
    fixed_lines: Sequence[str]  # The scan's allow-list.
    user_texts: Sequence[str]  # Without the columns' labels and codes.


def split_wording(
    package: PublicPackage, documents: Mapping[str, Callable[[PublicPackage], str]]
) -> DocumentWording:
    """Renders `documents` for a copy of `package` that is emptied of study and data text.

    The copy keeps the structure of `package`, so it takes the same branches in every template.
    """
    user_texts: list[str] = []

    def redact_text(text: str | None) -> str:
        user_texts.append(" ".join((text or "").split()))
        return _PLACEHOLDER if text else ""

    def redact_use(use: UseAssessment) -> UseAssessment:
        longest_first = sorted(use.expressions, key=len, reverse=True)
        pattern = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, longest_first))})(?!\w)")
        return UseAssessment(
            redact_text(use.name),
            redact_text(use.description),
            use.support,
            use.evidence,
            tuple(pattern.sub(lambda match: redact_text(match[0]), text) for text in use.analyses),
        )

    licence = package.licence
    # Not `replace`: a new field must be listed here before its text can join the allow-list.
    empty_package = PublicPackage(
        name=redact_text(package.name),
        title=redact_text(package.title),
        description=redact_text(package.description),
        version=redact_text(package.version),
        year=package.year,
        publisher=redact_text(package.publisher),
        contact=redact_text(package.contact),
        source=redact_text(package.source),
        licence=licence and licence.model_copy(update={k: redact_text(v) for k, v in licence}),
        row_count=package.row_count,
        implicate_count=package.implicate_count,
        files=package.files,
        columns=tuple(map(_redact_column, package.columns)),
        unit_id=package.unit_id,
        declared_uses=tuple(map(redact_use, package.declared_uses)),
        general_uses=package.general_uses,
        relationships=package.relationships,
        untested=package.untested,
        method=replace(
            package.method, constraints=tuple(map(redact_text, package.method.constraints))
        ),
        offers_validation=package.offers_validation,
        replicate_sets=package.replicate_sets,
        edition=package.edition,
        tables=package.tables,
        noise_steps=package.noise_steps,
        privacy=package.privacy,
        restriction=package.restriction,
        has_named_version=package.has_named_version,
    )
    fixed_lines = [
        line
        for name, render_document in documents.items()
        for line in parse_document(Path(name), render_document(empty_package)).lines
    ]
    return DocumentWording(fixed_lines, user_texts)


def _redact_column(column: PublicColumn) -> PublicColumn:
    def redact_codes(codes: Sequence[PublicCode]) -> tuple[PublicCode, ...]:
        return tuple(PublicCode(_PLACEHOLDER, code.label and _PLACEHOLDER) for code in codes)

    return replace(
        column,
        label=column.label and _PLACEHOLDER,
        levels=redact_codes(column.levels),
        missing_codes=redact_codes(column.missing_codes),
    )
