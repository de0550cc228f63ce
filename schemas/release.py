"""What is published, where, and on whose word."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from synthwright.schemas.base import StrictModel

Format = Literal["csv", "parquet", "dta", "sav", "xpt", "xlsx"]
Detail = Literal["minimal", "standard", "full"]
Fingerprint = Annotated[str, Field(pattern=r"^SHA256:[A-Za-z0-9_-]{43}$")]
Url = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9+.-]+://")]


class Person(StrictModel):
    name: str = Field(pattern=r"^\w[\w .,'@()-]{0,99}$")
    """How records refer to them. A validation user's answers go to a directory of this name."""
    account: str | None = None
    """Their operating-system account."""
    key: str | None = Field(None, pattern=r"^ssh-ed25519 [A-Za-z0-9+/]{68}( .*)?$")
    """Their public key, as the one line of an `id_ed25519.pub` file."""

    @model_validator(mode="after")
    def _check_credential(self) -> Self:
        if (self.account is None) == (self.key is None):
            raise ValueError("give either `account` or `key`")
        return self

    @property
    def credential(self) -> str:
        """The account, or the key without its comment."""
        return " ".join(self.key.split()[:2]) if self.key else f"account {self.account}"


class Approver(Person):
    passkey: bool | Fingerprint | None = None
    """Whether they may sign with a passkey: yes, unless they have a `key`. A fingerprint from
    `synthwright enrol` allows that passkey alone."""

    @model_validator(mode="after")
    def _check_credential(self) -> Self:
        if self.account is not None and self.key is not None:
            raise ValueError("give either `account` or `key`")
        if self.account is None and self.key is None and not self.may_use_passkey:
            raise ValueError("with `passkey: false`, give either `account` or `key`")
        return self

    @property
    def credential(self) -> str:
        """The account or the key. Without either, a value that no account or key has."""
        has_credential = self.account is not None or self.key is not None
        return super().credential if has_credential else f"name {self.name}"

    @property
    def may_use_passkey(self) -> bool:
        return self.key is None if self.passkey is None else bool(self.passkey)


def require_distinct_people(people: Sequence[Person]) -> None:
    """Raise `ValueError` if two of `people` have the same name or credential."""
    names = {person.name.casefold() for person in people}
    if min(len(names), len({person.credential for person in people})) < len(people):
        raise ValueError("two people share a name, an account or a key")


class Licence(StrictModel):
    name: str = Field(pattern=r"^[A-Za-z0-9._-]+$")
    """An SPDX identifier such as CC-BY-4.0, or a short name for your own terms."""
    url: str | None = Field(None, pattern=r"^https?://\S+$")
    """Where its full text is."""
    terms: str = ""
    """Conditions of use, printed in LICENSE.txt."""


class Destination(StrictModel):
    folder: Path | None = None
    """A folder that gets one subfolder for each version."""
    url: Url | None = None
    """An fsspec URL that gets one zip file for each version. Keep credentials out of it."""
    needs_approval: bool = True
    """Whether someone must approve each version before it goes there."""

    @model_validator(mode="after")
    def _check_single_destination(self) -> Self:
        if (self.folder is None) == (self.url is None):
            raise ValueError("give either `folder` or `url`")
        if self.url and urlsplit(self.url).password:
            raise ValueError("keep the password out of `url`; fsspec reads it from its settings")
        return self


class Release(StrictModel):
    title: str | None = None
    """The package's title; the study's name when left out."""
    publisher: str | None = None
    """The agency, as users should cite it."""
    contact: str | None = None
    """Where users send questions and validation requests."""
    source: str | None = None
    """Credit for the data that were imitated."""
    version: str | None = Field(None, pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$")
    """Names this edition; a fingerprint of the implicates when left out."""
    licence: Licence | None = None
    """The terms of use. Without one, the package says that it grants no right to pass it on."""
    formats: tuple[Format, ...] = Field(("csv",), min_length=1)
    """Each implicate is written in each of these."""
    marker_column: str | None = Field(None, pattern=r"^[A-Za-z][A-Za-z0-9_]*$")
    """Adds a column of this name that says `synthetic` in every row."""
    method_detail: Detail = "standard"
    """What the guide tells: the kind of synthesis, also the models, or also order and rules."""
    cleared_text: tuple[str, ...] = ()
    """Words or numbers of the documents that match a rare value by coincidence, and may stay."""
    approvers: tuple[Approver, ...] = ()
    """Who signs off. With any listed, a run waits for them."""
    approvals_needed: int | None = Field(None, ge=1)
    """How many of them must agree; all when left out."""
    destination: Destination | None = None
    """Where to publish the package once it is released."""
    editions: int | None = Field(None, ge=1, le=40)
    """How many releases on the same people to plan risk for: 1, or 8 if runs are automated."""

    @model_validator(mode="after")
    def _check_approver_count(self) -> Self:
        require_distinct_people(self.approvers)
        fingerprints = [p.passkey for p in self.approvers if isinstance(p.passkey, str)]
        if len(set(fingerprints)) < len(fingerprints):
            raise ValueError("two approvers share a passkey")
        if (self.approvals_needed or 0) > len(self.approvers):
            raise ValueError("`approvals_needed` is more than the number of `approvers`")
        return self


class Review(StrictModel):
    laws: str = ""
    """The laws and promises that bind the data, and how counsel reads them."""
    threat_model: str = ""
    """Who might attack, what they know and what they want."""
    outside_data: str = ""
    """Other sources on the same people that an intruder could link."""
    code_review: str = ""
    """Who reviewed the synthesis code and settings, and what they found."""
    documentation_review: str = ""
    """Who reviewed the public documents for disclosure, and what they found."""
    consultation: str = ""
    """How data users and data subjects were heard."""


class Decision(StrictModel):
    """One person's word on one candidate, as the run's record keeps it."""

    approves: bool
    person: str
    credential: str
    reason: str
    waives: tuple[str, ...] = ()
    """The failed checks and holds that the approval is given in spite of."""
    made: datetime
    study_sha256: str
    evidence_sha256: str
    """Of the run's id and the candidate's measurements."""
    package_sha256: str | None
    signature: str | None = None
    """An Ed25519 signature in base64, or a passkey's WebAuthn assertion as JSON."""
