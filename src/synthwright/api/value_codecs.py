"""The allowlist of other libraries' types in a saved model, each split into simpler values."""

import datetime
import io
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse import csr_array
lazy from skops import io as skops_io

# They hold arrays only. skops distrusts them because compiled code uses their indices unchecked.
_TRUSTED_ESTIMATOR_PARTS = [
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.metrics._dist_metrics.EuclideanDistance64",
    "sklearn.metrics._dist_metrics.ManhattanDistance64",
    "sklearn.neighbors._ball_tree.BallTree",
    "sklearn.neighbors._kd_tree.KDTree",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.tree._tree.Tree",
]
_DATE_FIELDS = ("year", "month", "day")
_TIME_FIELDS = ("hour", "minute", "second", "microsecond", "tzinfo")


class UnsupportedTypeError(Exception):
    """Its argument names a type or function that is outside the allowlist."""


class Codec(NamedTuple):
    matches: type | Callable[[Any], bool]  # An exact type, or a predicate.
    split: Callable[[Any], Iterable[Any]]
    join: Callable[..., Any]  # The inverse of `split`, with each part as an argument.


def _create_collection_codec(collection_type: type) -> Codec:
    return Codec(collection_type, iter, lambda *items: collection_type(items))


def _create_mapping_codec(mapping_type: type) -> Codec:
    return Codec(
        mapping_type,
        lambda mapping: chain.from_iterable(mapping.items()),
        lambda *items: mapping_type(dict(zip(items[::2], items[1::2], strict=True))),
    )


def _create_attribute_codec(value_type: type, *names: str) -> Codec:
    """For a type whose constructor takes its attributes `names`."""
    return Codec(value_type, lambda value: [getattr(value, name) for name in names], value_type)


def _split_array(array: np.ndarray) -> list[bytes]:
    np.save(buffer := io.BytesIO(), array, allow_pickle=False)
    return [buffer.getvalue()]


def _get_values(values: pd.Series | pd.Index) -> Any:
    return values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array


def _join_frame(names: pd.Index, index: pd.Index, *arrays: Any) -> pd.DataFrame:
    columns = [pd.Series(array, index, array.dtype, copy=False) for array in arrays]
    return pd.DataFrame(dict(enumerate(columns)), index, copy=False).set_axis(names, axis=1)


def _write_arrow(table: pa.Table) -> list[bytes]:
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return [sink.getvalue().to_pybytes()]


def _read_arrow(content: bytes) -> pa.Table:
    table = pa.ipc.open_stream(content).read_all()
    table.validate(full=True)
    return table


def _is_estimator_part(value: Any) -> bool:
    base = sys.modules.get("sklearn.base")  # No value is an estimator unless this is imported.
    is_estimator = base is not None and isinstance(value, base.BaseEstimator)
    return is_estimator or type(value).__module__.startswith("sklearn.")


def _check_estimator_part(content: bytes) -> bytes:
    if names := set(skops_io.get_untrusted_types(data=content)) - set(_TRUSTED_ESTIMATOR_PARTS):
        raise UnsupportedTypeError(min(names))
    return content


CODECS = {
    **{each.__name__: _create_collection_codec(each) for each in (list, tuple, set, frozenset)},
    **{each.__name__: _create_mapping_codec(each) for each in (dict, Counter)},
    "range": _create_attribute_codec(range, "start", "stop", "step"),
    "slice": _create_attribute_codec(slice, "start", "stop", "step"),
    "partial": Codec(
        partial,
        lambda value: (value.func, value.args, value.keywords),
        lambda function, arguments, keywords: partial(function, *arguments, **keywords),
    ),
    "path": Codec(type(Path()), lambda path: [str(path)], Path),
    "decimal": Codec(Decimal, lambda number: [str(number)], Decimal),
    "date": _create_attribute_codec(datetime.date, *_DATE_FIELDS),
    "time": _create_attribute_codec(datetime.time, *_TIME_FIELDS),
    "datetime": _create_attribute_codec(datetime.datetime, *_DATE_FIELDS, *_TIME_FIELDS),
    "timedelta": _create_attribute_codec(datetime.timedelta, "days", "seconds", "microseconds"),
    "time_zone": _create_attribute_codec(ZoneInfo, "key"),
    "utc_offset": Codec(datetime.timezone, lambda zone: [zone.utcoffset(None)], datetime.timezone),
    "array": Codec(
        lambda value: type(value) is np.ndarray and not value.dtype.hasobject,
        _split_array,
        lambda content: np.load(io.BytesIO(content), allow_pickle=False),
    ),
    "object_array": Codec(
        np.ndarray,
        lambda array: (array.shape, *array.flat),
        lambda shape, *items: np.fromiter(items, object, len(items)).reshape(shape),
    ),
    "numpy_scalar": Codec(
        lambda value: isinstance(value, np.generic),
        lambda scalar: (scalar.dtype.str, scalar.tobytes().hex()),
        lambda dtype, digits: np.frombuffer(bytes.fromhex(digits), dtype)[0],
    ),
    "sparse_matrix": Codec(
        csr_array,
        lambda matrix: (matrix.data, matrix.indices, matrix.indptr, matrix.shape),
        lambda data, indices, starts, shape: csr_array((data, indices, starts), shape),
    ),
    "na": Codec(type(pd.NA), lambda _: (), lambda: pd.NA),
    "nat": Codec(type(pd.NaT), lambda _: (), lambda: pd.NaT),
    "pandas_timestamp": Codec(
        pd.Timestamp, lambda value: [value.to_pydatetime(warn=False)], pd.Timestamp
    ),
    "pandas_timedelta": Codec(pd.Timedelta, lambda value: [value.to_timedelta64()], pd.Timedelta),
    "interval": _create_attribute_codec(pd.Interval, "left", "right", "closed"),
    "frame": Codec(
        pd.DataFrame,
        lambda frame: (frame.columns, frame.index, *(_get_values(v) for _, v in frame.items())),
        _join_frame,
    ),
    "series": Codec(
        pd.Series,
        lambda series: (_get_values(series), series.index, series.name),
        lambda values, index, name: pd.Series(values, index, values.dtype, name),
    ),
    "range_index": _create_attribute_codec(pd.RangeIndex, "start", "stop", "step"),
    "index": Codec(
        lambda value: isinstance(value, pd.Index),
        lambda index: (_get_values(index), index.name),
        lambda values, name: pd.Index(values, values.dtype, name=name),
    ),
    "categorical": Codec(
        pd.Categorical,
        lambda values: (values.codes, values.categories, values.ordered),
        pd.Categorical.from_codes,
    ),
    "string_array": Codec(
        lambda value: isinstance(getattr(value, "dtype", None), pd.StringDtype),
        lambda values: (pa.array(values), values.dtype.storage, values.dtype.na_value),
        lambda values, storage, na_value: pd.StringDtype(storage, na_value).__from_arrow__(values),
    ),
    "arrow_backed_array": Codec(
        pd.arrays.ArrowExtensionArray,
        lambda values: [values.__arrow_array__()],
        pd.arrays.ArrowExtensionArray,
    ),
    "sparse_array": Codec(
        pd.arrays.SparseArray,
        lambda values: (values.to_dense(), values.fill_value),
        lambda values, fill_value: pd.arrays.SparseArray(values, fill_value=fill_value),
    ),
    "extension_array": Codec(
        lambda value: (
            isinstance(value, pd.api.extensions.ExtensionArray)
            and type(value).__module__.startswith("pandas.")
        ),
        lambda values: _write_arrow(pa.Table.from_pandas(pd.DataFrame({"values": values}))),
        lambda content: _read_arrow(content).to_pandas()["values"].array,
    ),
    "arrow_array": Codec(
        lambda value: isinstance(value, pa.Array),
        lambda values: [pa.chunked_array([values])],
        pa.ChunkedArray.combine_chunks,
    ),
    "arrow_chunked_array": Codec(
        pa.ChunkedArray,
        lambda values: _write_arrow(pa.table({"values": values})),
        lambda content: _read_arrow(content)["values"],
    ),
    "scikit_learn": Codec(
        _is_estimator_part,
        lambda value: [_check_estimator_part(skops_io.dumps(value))],
        lambda content: skops_io.loads(_check_estimator_part(content), _TRUSTED_ESTIMATOR_PARTS),
    ),
}


def find_codec_name(value: Any) -> str | None:
    """Return the key of the first of `CODECS` that matches `value`."""
    for name, (matches, _, _) in CODECS.items():
        if type(value) is matches if isinstance(matches, type) else matches(value):
            return name
    return None
