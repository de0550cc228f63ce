"""Whom a package is for, which follows from the preset under whose limits it was measured."""

from dataclasses import dataclass

from synthwright.schemas.study import Study


@dataclass(frozen=True)
class Restriction:
    """The fixed wording that every document of a restricted package carries."""

    heading: str
    explanation: str
    file_label: str  # Short: a SAS transport file's whole label has 40 characters.

    @property
    def notice(self) -> str:
        return f"{self.heading} {self.explanation}"


_RESTRICTIONS = {
    "restricted-access": Restriction(
        "Restricted access: not for public release.",
        "These files are for named users under contract. They can be closer to the confidential "
        "data than a public file may, so do not publish them or pass them on.",
        "NOT PUBLIC",
    ),
    "code-testing": Restriction(
        "For testing code only: not a public release for analysis.",
        "The relationships between columns did not have to hold, so do not report results from "
        "these files.",
        "TEST ONLY",
    ),
}


def get_restriction(study: Study) -> Restriction | None:
    """The restriction on the packages of `study`, or None if they are for the public."""
    return _RESTRICTIONS.get(study.thresholds.preset)


def build_file_label(study: Study, implicate_number: int) -> str:
    """The label of a data file of `study`, for the formats that store one."""
    restriction = get_restriction(study)
    restriction_text = f"{restriction.file_label}, " if restriction else ""
    return f"SYNTHETIC DATA, {restriction_text}implicate {implicate_number}"
