"""The names of months and weekdays that dates are spelled with."""

from collections.abc import Mapping

DEFAULT_LANGUAGE = "en"
WEEKDAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_ABBREVIATION_LENGTH = 3
_MONTHS = {
    "en": "january february march april may june july august september october november december",
    "de": "januar februar märz april mai juni juli august september oktober november dezember",
    "es": "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre "
    "diciembre",
    "fr": "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "it": "gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre "
    "dicembre",
    "nl": "januari februari maart april mei juni juli augustus september oktober november december",
    "pt": "janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro "
    "dezembro",
}
_IRREGULAR_ABBREVIATIONS = {
    "fr": "janv févr mars avr mai juin juil août sept oct nov déc",
    "nl": "jan feb mrt apr mei jun jul aug sep okt nov dec",
}

MONTH_NAMES: Mapping[tuple[str, str], list[str]] = {
    (directive, language): names
    for language, text in _MONTHS.items()
    for directive, names in (
        (
            "b",
            _IRREGULAR_ABBREVIATIONS.get(language, "").split()
            or [name[:_ABBREVIATION_LENGTH] for name in text.split()],
        ),
        ("B", text.split()),
    )
}
"""The lower-case names for a directive, `b` if abbreviated and else `B`, and a language."""

MONTH_NUMBERS: Mapping[str, int] = {
    name: number for names in MONTH_NAMES.values() for number, name in enumerate(names, 1)
}


def list_weekday_names(directive: str) -> list[str]:
    """The English weekdays from Monday on, abbreviated if `directive` is `a`."""
    return [name[: _ABBREVIATION_LENGTH if directive == "a" else None] for name in WEEKDAY_NAMES]
