"""Write study-reference.md and study.schema.json from the study's own schema.

python docs/make_reference.py
"""

import json
from pathlib import Path

from synthwright.schemas.study import Study

INTRODUCTION = """\
# Study reference

Every key of a study file. `python docs/make_reference.py` writes this page from the schema.

Paths are relative to the study file. `--set KEY=VALUE` overrides a key, as in
`--set synthesis.implicates=5`. Text stays as it is written, so `007` and `NO` need no quotes, and
a key with no value counts as left out. For completion in an editor, copy
[study.schema.json](study.schema.json) beside the study and begin the study with:

```yaml
# yaml-language-server: $schema=study.schema.json
```
"""
_WORDS = {"string": "text", "integer": "whole number", "boolean": "true or false"}


def kind(schema, definitions, sections, path):
    """A value's type in words. Each section that it mentions is added to `sections`."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        if "properties" not in definitions[name]:
            return kind(definitions[name], definitions, sections, path)
        home = sections.setdefault(name, path)
        return f"[section](#{''.join(c for c in home.lower() if c.isalnum() or c == '_')})"
    if choices := schema.get("enum") or ("const" in schema and [schema["const"]]):
        return ", ".join(f"`{choice}`" for choice in choices)
    if arms := schema.get("anyOf"):
        kinds = (
            kind(arm, definitions, sections, path) for arm in arms if arm.get("type") != "null"
        )
        return " or ".join(dict.fromkeys(kinds))
    if schema.get("type") == "array":
        return f"list: {kind(schema.get('items', {}), definitions, sections, path + '[]')}"
    if isinstance(values := schema.get("additionalProperties"), dict):
        return f"by name: {kind(values, definitions, sections, path + '.NAME')}"
    word = schema.get("format") or schema.get("type", "anything")
    return _WORDS.get(word, word)


def default(key, field, section):
    if key in section.get("required", ()):
        return "required"
    value = field.get("default")
    return "" if value in (None, "", []) or isinstance(value, dict) else f"`{json.dumps(value)}`"


def reference(schema):
    definitions = schema["$defs"] | {"": schema}
    sections, written, lines = {"": ""}, set(), [INTRODUCTION]
    while waiting := [name for name in sections if name not in written]:
        name = waiting[0]
        written.add(name)
        section, path = definitions[name], sections[name]
        lines += [f"## `{path}`\n" if path else "## Top level\n"]
        lines += [f"{section['description']}\n"] if "description" in section else []
        lines += ["| key | takes | default | meaning |", "| --- | --- | --- | --- |"]
        for key, field in section["properties"].items():
            takes = kind(field, definitions, sections, f"{path}.{key}".lstrip("."))
            meaning = " ".join(field.get("description", "").split()).replace("|", "\\|")
            lines.append(f"| `{key}` | {takes} | {default(key, field, section)} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


def pages():
    schema = Study.model_json_schema()
    return {
        "study-reference.md": reference(schema),
        "study.schema.json": json.dumps(schema, indent=1) + "\n",
    }


if __name__ == "__main__":
    for name, text in pages().items():
        (Path(__file__).parent / name).write_text(text, encoding="utf-8")
