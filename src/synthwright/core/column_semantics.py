"""What a column's name, and for sex also its levels, say about its meaning."""

import re
from dataclasses import dataclass

import pandas as pd

from synthwright.core.column import ColumnType
from synthwright.core.table import Table


def _parse_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ID_WORDS = _parse_words("id uid uuid ssn serial serialno seqn identifier phone")
_NUMBER_WORDS = _parse_words("no nr num number key ref")
_JOINED_IDS = _parse_words(
    "pid hhid hhcode caseid newid pidp persid personid patientid userid subjid mrn"
)
_MEASURE_WORDS = _parse_words(
    "year age time timestamp date day week month epoch amount price income weight total value "
    "count population salary wage pay cost born birth dob"
)
_PERSON_WORDS = _parse_words(
    "person patient respondent participant subject student pupil employee worker customer client "
    "user member individual resident citizen taxpayer claimant beneficiary applicant owner "
    "child mother father parent spouse partner kin contact interviewer teacher doctor physician "
    "clinician surgeon nurse gp attending officer manager supervisor driver"
)
_HOUSEHOLD_WORDS = _parse_words("household hh family dwelling")
_SHARED_WORDS = _parse_words(
    "school college university class course hospital clinic ward site store shop branch office "
    "department employer company product item sku brand model drug diagnosis procedure occupation "
    "industry place city town village municipality county district region state province country "
    "area tract zip postcode postal stratum psu cluster"
)
_NAME_WORDS = _parse_words("name nom nombre navn namn naam")
_NAME_QUALIFIERS = _parse_words("first last given family full middle maiden")
_NAME_PART_WORDS = _parse_words(
    "surname forename firstname lastname fname lname vorname nachname prenom apellido"
)
_PERSONAL_WORDS = _NAME_PART_WORDS | _parse_words(
    "fullname username email phone telephone mobile address street passport ssn nino iban "
    "personnummer fnr cpr bsn pesel cpf"
)
_ATTRIBUTE_WORDS = _parse_words("type status kind has is years months count owner use brand")
_SEX_WORDS = _parse_words("sex gender female male sexe sexo geschlecht kjonn")
_BIRTH_WORDS = _parse_words("born dob birthdate birthday birthyear yob")
_SUBJECT_WORDS = _parse_words("person patient respondent student pupil employee customer of at in")
_SEX_LEVELS = (
    _parse_words("f w k female woman women girl femme mujer weiblich kvinne"),
    _parse_words("m h male man men boy homme hombre männlich mann"),
)
_TIME_WORDS = _parse_words("year yr yrs wave time date visit round period quarter month")
_WEIGHT_PREFIXES = ("wght", "pweight", "sampweight", "finlwt", "perwt", "hhwt", "wt")
_WEIGHT_QUALIFIERS = _parse_words("sample sampling survey final design person household")
_CODE_WORDS = _parse_words(
    "code cd zip zipcode zcta postcode postal plz pincode fips puma tract occ occupation isco soc "
    "anzsco noc industry naics sic isic nace icd drg cpt diagnosis"
)
_MAX_SEX_LEVELS = 5


def split_words(name: str) -> list[str]:
    """The lower-case words of `name`: `personID_2` gives person, id and 2."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+|\d+", spaced.lower())


def is_named_as_id(name: str) -> bool:
    """Whether `name` contains a word for an identifier, such as `id` or `serial`."""
    return not _ID_WORDS.isdisjoint(split_words(name)) or name.lower() in _JOINED_IDS


def is_named_as_measure(name: str) -> bool:
    """Whether `name` contains a word for a quantity or a time, such as `income` or `year`."""
    return not _MEASURE_WORDS.isdisjoint(split_words(name))


def is_named_as_code(name: str) -> bool:
    """Whether the last word of `name` is that of a classification, as in `home_zip` or `isco08`."""
    words = [word for word in split_words(name) if word.isalpha()]
    is_qualified = len(words) > 1 and words[-2] in ("by", "of", "in", "per")
    return bool(words) and words[-1] in _CODE_WORDS and not is_qualified


def is_named_as_weight(name: str) -> bool:
    """Whether `name` is that of a survey weight. A plain `weight` may be a body's."""
    words = split_words(name)
    is_qualified = "weight" in words and not _WEIGHT_QUALIFIERS.isdisjoint(words)
    is_abbreviated = any(word.startswith(_WEIGHT_PREFIXES) for word in words)
    return is_qualified or is_abbreviated or "wgt" in "".join(words)


def is_named_as_shared(name: str) -> bool:
    """Whether `name` is that of a place, institution or product, which many people share."""
    words = split_words(name)
    return not _SHARED_WORDS.isdisjoint(words) and _PERSON_WORDS.isdisjoint(words)


def is_named_as_person(name: str) -> bool:
    """Whether `name` is a word for a person alone, such as `patient` or `attending_doctor`."""
    return _PERSON_WORDS.issuperset(split_words(name) or [""])


def is_named_as_unit_id(name: str) -> bool:
    """Whether `name` is that of a person's or a household's id, such as `patient_id` or `hh_id`."""
    words = set(split_words(name))
    if name.lower() in _JOINED_IDS or words == {"id"}:
        return True
    if words & _ID_WORDS:
        return bool(words & (_PERSON_WORDS | _HOUSEHOLD_WORDS)) and not words & _MEASURE_WORDS
    return False


def is_named_as_person_number(name: str) -> bool:
    """Such as `patient_no`, which may also count the members of a household."""
    words = set(split_words(name))
    return len(words) == 2 and bool(words & _PERSON_WORDS) and bool(words & _NUMBER_WORDS)


def is_named_as_issued_number(name: str) -> bool:
    """Whether the last word of `name` is one for a number, as in `license_number` or `claim_no`."""
    return not _NUMBER_WORDS.isdisjoint(split_words(name)[-1:])


def is_named_as_name_part(name: str) -> bool:
    """Whether `name` is that of a given name or a surname alone."""
    words = set(split_words(name))
    is_qualified = bool(words & _NAME_WORDS) and bool(words & (_NAME_QUALIFIERS - {"full"}))
    return is_qualified or bool(words & _NAME_PART_WORDS)


def is_named_as_personal(name: str) -> bool:
    """Whether `name` is that of a person's name, contact details or official number."""
    words = set(split_words(name))
    if is_named_as_shared(name) or words & (_ATTRIBUTE_WORDS | _MEASURE_WORDS):
        return False
    is_name = bool(words & _NAME_WORDS) and bool(words & (_NAME_QUALIFIERS | _PERSON_WORDS))
    return is_name or bool(words & _PERSONAL_WORDS)


@dataclass(frozen=True)
class PersonAttributes:
    """The columns that describe the person in a row, and so tell people from shared things."""

    sex: tuple[str, ...]
    birth: tuple[str, ...]
    age: tuple[str, ...]
    time: tuple[str, ...]  # The columns that may explain why one person's age varies.


def find_person_attributes(table: Table) -> PersonAttributes:
    """Find sex by name or else by its levels, and birth date and age by name."""
    words = {name: set(split_words(name)) - _SUBJECT_WORDS for name in table.names}
    sex = [name for name in table.names if words[name] and words[name] <= _SEX_WORDS]
    sex = sex or [name for name in table.names if _has_sex_levels(table, name)]
    ordered = [column.name for column in table.columns if column.kind is not ColumnType.CATEGORY]
    birth_names = ({"birth", "date"}, {"birth", "year"}, *({word} for word in _BIRTH_WORDS))
    return PersonAttributes(
        tuple(sex),
        tuple(name for name in ordered if words[name] in birth_names),
        tuple(name for name in ordered if words[name] in ({"age"}, {"agep"}, {"age", "years"})),
        tuple(
            name
            for name in table.names
            if table.get_column(name).kind is ColumnType.DATE or words[name] & _TIME_WORDS
        ),
    )


def estimate_max_person_rows(row_count: int) -> float:
    """The most of `row_count` rows that agreement alone may attribute to one person.

    A value with more rows is a category, such as `widow`, that fixes other columns by definition.
    """
    return max(min(row_count / 10, 500), row_count / 200, 12)


def _has_sex_levels(table: Table, name: str) -> bool:
    values = table.frame[name].array
    if not isinstance(values, pd.Categorical) or len(values.categories) > _MAX_SEX_LEVELS:
        return False
    levels = {level.casefold() for level in values.categories}
    words = {level for level in levels if len(level) > 1}
    letters = levels - words - {"u", "x", "o", "d"}  # Unknown, other and diverse.
    if len(letters) > 2:
        return False
    return all(not levels.isdisjoint(synonyms) for synonyms in _SEX_LEVELS)
