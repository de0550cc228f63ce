"""Read a study file, and report the key and line number of each validation error."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from synthwright.core.errors import StudyError, format_suggestion
from synthwright.core.text_encoding import detect_encoding
from synthwright.schemas.study import Study
from synthwright.schemas.yaml_document import Document, Key, read_yaml

MAX_STUDY_BYTES = 5_000_000
_MAX_ERRORS_SHOWN = 50


def load_study(path: Path | str, overrides: Sequence[str] = ()) -> Study:
    """Each override is KEY=VALUE, with a dotted key and a YAML value."""
    path = Path(path)
    return _build_study(read_yaml(_read_text(path), path.name), overrides, path.resolve().parent)


def override_study(study: Study, overrides: Sequence[str], directory: Path) -> Study:
    """`study` with each KEY=VALUE of `overrides` applied. New paths start at `directory`."""
    keys = study.model_dump(mode="json", exclude_unset=True)
    return _build_study(
        read_yaml(json.dumps(keys, ensure_ascii=False), "The stored study"), overrides, directory
    )


def _build_study(document: Document, overrides: Sequence[str], directory: Path) -> Study:
    for override in overrides:
        _apply_override(document, override)
    study: Study = _resolve_paths(_validate_document(document, Study), directory)
    return study


def parse_document[Model: BaseModel](text: str, model: type[Model], source: str) -> Model:
    """Validate the YAML `text` as `model`. `source` names it in errors."""
    return _validate_document(read_yaml(text, source), model)


def decode_text(content: bytes, source: str) -> str:
    """Decode `content` in its detected encoding. `source` names it in errors."""
    if encoding := detect_encoding(content):
        with suppress(UnicodeDecodeError):
            return content.decode(encoding).removeprefix("\ufeff")
    raise StudyError(f"{source} is not text. Save it as YAML in UTF-8.")


def parse_mapping[Model: BaseModel](content: Mapping[str, Any], model: type[Model]) -> Model:
    """Settings given in Python. Their paths start at the working directory."""
    settings: Model = _resolve_paths(
        _validate_document(Document(None, dict(content)), model), Path.cwd()
    )
    return settings


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_STUDY_BYTES + 1)
    except OSError as error:
        raise StudyError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(content) > MAX_STUDY_BYTES:
        raise StudyError(f"{path.name} is over {MAX_STUDY_BYTES:,} bytes. Is it a data file?")
    return decode_text(content, path.name)


def _apply_override(document: Document, override: str) -> None:
    dotted_key, equals, text = override.partition("=")
    if not equals or not dotted_key.strip() or not dotted_key.strip().isprintable():
        raise StudyError("--set takes KEY=VALUE, such as synthesis.implicates=5.")
    document.set_value(tuple(dotted_key.strip().split(".")), text)


def _validate_document[Model: BaseModel](document: Document, model: type[Model]) -> Model:
    valid_keys = [name for name, _ in _list_fields(model)]
    # Naming the keys of some other file could quote confidential rows.
    if document.lines and not any(format_suggestion(key, valid_keys) for key in document.content):
        raise StudyError(
            f"{document.source} has none of the keys {', '.join(valid_keys)}. Is it the right file?"
        )
    try:
        return model.model_validate(document.content)
    except ValidationError as error:
        details = error.errors(include_url=False)
    # A value that fits no arm of a union fails once for each arm.
    by_key: dict[Key, list[str]] = {}
    for detail in details:
        key = document.to_document_key(detail["loc"])
        by_key.setdefault(key, []).append(_format_error(detail, model))
    problems = [
        f"{document.format_location(key)}: {' Or: '.join(dict.fromkeys(messages))}"
        for key, messages in by_key.items()
    ]
    if (omitted_count := len(problems) - _MAX_ERRORS_SHOWN) > 0:
        problems[_MAX_ERRORS_SHOWN:] = [f"And {omitted_count:,} more."]
    raise StudyError("\n".join(problems))


def _format_error(detail: ErrorDetails, model: type[BaseModel]) -> str:
    last = str(detail["loc"][-1]) if detail["loc"] else ""
    match detail["type"]:
        case "extra_forbidden":
            valid_keys = _list_valid_keys(model, detail["loc"][:-1])
            hint = (
                format_suggestion(last, valid_keys)
                or f" The keys here are: {', '.join(valid_keys)}."
            )
            return f"There is no such key.{hint}"
        case "missing":
            return f"Add the key {last!r}, which is required."
        case "literal_error" | "enum":
            choices = yaml.safe_load(f"[{detail['ctx']['expected'].replace(' or ', ', ')}]")
            hint = format_suggestion(str(detail["input"]), map(str, choices))
            return f"Write one of {detail['ctx']['expected']}.{hint}"
        case "tuple_type" | "list_type":
            return "Write a list, such as [a, b]."
        case "model_type" | "dict_type":
            return "Write indented `key: value` lines here."
        case "string_type":
            return "Write text here, in quotes if need be."
        case _:
            return detail["msg"].removeprefix("Value error, ").rstrip(".") + "."


def _list_valid_keys(model: type[BaseModel], location: Key) -> list[str]:
    models = [model]
    for part in location:
        fields = [field for each in models for name, field in _list_fields(each) if name == part]
        # A part that is no field is a list index, a column name or a union's arm.
        models = [inner for field in fields for inner in _find_models(field.annotation)] or models
    return list(dict.fromkeys(name for each in models for name, _ in _list_fields(each)))


def _list_fields(model: type[BaseModel]) -> list[tuple[str, Any]]:
    return [(field.alias or name, field) for name, field in model.model_fields.items()]


def _find_models(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _find_models(argument)


def _resolve_paths(value: Any, directory: Path) -> Any:
    """The same value with each path made absolute, since a study's paths start at its file."""
    if isinstance(value, Path):
        try:
            return directory / value.expanduser()
        except RuntimeError:  # No account has that name, so the tilde is part of a file's.
            return directory / value
    if isinstance(value, BaseModel):
        resolved = {
            name: _resolve_paths(getattr(value, name), directory) for name in value.model_fields_set
        }
        return value.model_copy(update=resolved)
    if isinstance(value, dict):
        return {key: _resolve_paths(item, directory) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(_resolve_paths(item, directory) for item in value)
    return value
