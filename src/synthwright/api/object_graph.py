"""Serializes a graph of objects as JSON nodes and binary blobs, without pickle.

Decoding builds only the value types of `CODECS`, and Synthwright's own classes, whose attributes it
sets without calling a constructor. A new dataclass therefore needs no entry here. Objects that are
shared or in a cycle stay so.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from functools import cached_property
from importlib import import_module
from types import FunctionType
from typing import Any

from pydantic import BaseModel

from synthwright.api.value_codecs import CODECS, UnsupportedTypeError, find_codec_name
from synthwright.synthesis.methods import METHODS
from synthwright.synthesis.methods.base import collect_libraries

_CLASS_NAME = re.compile(
    r"synthwright\.(api|core|gold|inference|pipeline|privacy|schemas|synthesis)(\.[a-z]\w*)*:\w+"
)
# A method's fit function, and its test of the target. A bootstrap posterior calls the first.
_FUNCTION_NAME = re.compile(r"synthwright\.synthesis(\.[a-z]\w*)+:_?(fit|is|has|supports)_\w+")
_SCALAR_TYPES = (type(None), bool, int, float, str)

type Node = list[Any]  # A tag and its arguments. A value is a scalar, or a list of one node index.


class GraphEncoder:
    """Collects the `nodes` and `blobs` of the values that `encode` is given."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.blobs: list[bytes] = []
        # By id. It retains each object, so that the id of a temporary one is not reused.
        self._visited: dict[int, tuple[int, object]] = {}

    def encode(self, value: Any) -> Any:
        """Return `value` as JSON. Raises `UnsupportedTypeError` if it could not be decoded."""
        if type(value) in _SCALAR_TYPES:
            return value
        if id(value) not in self._visited:
            self._visited[id(value)] = (index := len(self.nodes), value)
            self.nodes.append([])
            self.nodes[index] = self._build_node(value)
        return [self._visited[id(value)][0]]

    def _build_node(self, value: Any) -> Node:
        if type(value) is bytes:
            self.blobs.append(value)
            return ["bytes", len(self.blobs) - 1]
        if isinstance(value, FunctionType):
            return ["function", _get_name(value, _FUNCTION_NAME)]
        if codec_name := find_codec_name(value):
            return [codec_name, *map(self.encode, CODECS[codec_name].split(value))]
        name = _get_name(type(value), _CLASS_NAME)
        if isinstance(value, Enum):
            return ["enum", name, self.encode(value.value)]
        if isinstance(value, tuple):
            return ["named_tuple", name, self.encode(value._asdict())]  # type: ignore[attr-defined]
        if not hasattr(value, "__dict__"):  # Such as `Seed`, which no serializer may reveal.
            raise UnsupportedTypeError(name)
        state = {
            key: item
            for key, item in vars(value).items()
            if not isinstance(getattr(type(value), key, None), cached_property)
        }
        if isinstance(value, BaseModel):
            return ["model", name, self.encode(state), self.encode(sorted(value.model_fields_set))]
        return ["object", name, self.encode(state)]


class GraphDecoder:
    """Rebuilds values from `nodes`, and from the blobs that `read_blob` returns by index."""

    def __init__(self, nodes: Sequence[Node], read_blob: Callable[[int], bytes]) -> None:
        self._nodes, self._read_blob = nodes, read_blob
        self._values: dict[int, Any] = {}

    def decode(self, encoded: Any) -> Any:
        """Return the value of `encoded`. Raises `UnsupportedTypeError` outside the allowlist."""
        if not isinstance(encoded, list):
            return encoded
        (index,) = encoded
        if index not in self._values:
            self._values[index] = self._build_value(index)
        return self._values[index]

    def _build_value(self, index: int) -> Any:
        match self._nodes[index]:
            case ["bytes", int(blob_index)]:
                return self._read_blob(blob_index)
            case ["function", name]:
                return _resolve_name(name, _FUNCTION_NAME, FunctionType)
            case ["enum", name, value]:
                return _resolve_class(name, Enum)(self.decode(value))
            case ["named_tuple", name, state]:
                return _resolve_class(name, tuple)(**self.decode(state))
            case ["model", name, state, set_keys]:
                model_class, values = _resolve_class(name, BaseModel), self.decode(state)
                if not values.keys() <= model_class.model_fields.keys():
                    raise UnsupportedTypeError(name)
                return model_class.model_construct(set(self.decode(set_keys)), **values)
            case ["object", name, state]:
                # Registered before its attributes are decoded, since they may refer to it.
                instance = self._values[index] = object.__new__(_resolve_class(name, object))
                vars(instance).update(_check_state(instance, name, self.decode(state)))
                return instance
            case [tag, *parts] if tag in CODECS:
                return CODECS[tag].join(*map(self.decode, parts))
        raise UnsupportedTypeError(str(self._nodes[index][0]))


def _get_name(definition: type | FunctionType, pattern: re.Pattern[str]) -> str:
    name = f"{definition.__module__}:{definition.__qualname__}"
    if not pattern.fullmatch(name):
        raise UnsupportedTypeError(name)
    return name


def _resolve_name(name: str, pattern: re.Pattern[str], expected_type: type) -> Any:
    """Return what `name` defines. An object that its module merely imports is refused."""
    if not pattern.fullmatch(name):
        raise UnsupportedTypeError(name)
    module_name, _, attribute = name.partition(":")
    try:
        definition = getattr(import_module(module_name), attribute)
    except ImportError, AttributeError:
        raise UnsupportedTypeError(name) from None
    if not isinstance(definition, expected_type) or definition.__module__ != module_name:
        raise UnsupportedTypeError(name)
    return definition


def _resolve_class(name: str, base_class: type) -> Any:
    if not issubclass(definition := _resolve_name(name, _CLASS_NAME, type), base_class):
        raise UnsupportedTypeError(name)
    return definition


def _check_state(instance: object, name: str, state: dict[str, Any]) -> dict[str, Any]:
    """Return `state` with the defaults of a dataclass's newer fields, if it then fits the class."""
    # Sampling imports the `libraries` of a method.
    if not set(state.get("libraries", ())) <= set(collect_libraries(METHODS.values())):
        raise UnsupportedTypeError(name)
    if not is_dataclass(instance):
        return state
    for field in (field for field in fields(instance) if field.name not in state):
        if field.default_factory is not MISSING:
            state[field.name] = field.default_factory()
        elif field.default is MISSING:
            raise UnsupportedTypeError(name)
    return state
