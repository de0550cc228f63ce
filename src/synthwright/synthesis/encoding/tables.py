"""Encoding and decoding of tables."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from synthwright.core.arrays import Ints
from synthwright.core.column import Column, ColumnType
from synthwright.core.parallel import select_mapper
from synthwright.core.table import Table
from synthwright.core.unit_counts import simplify_units
from synthwright.synthesis.encoding.base import CODE_DTYPE, ColumnEncoder, EncodedColumn
from synthwright.synthesis.encoding.categories import CategoricalEncoder
from synthwright.synthesis.encoding.censored_numbers import prepare_censored_column
from synthwright.synthesis.encoding.dates import create_date_encoder
from synthwright.synthesis.encoding.numbers import NumericEncoder

_CACHE_BLOCK_ROWS = 16_384


def encode_table(table: Table) -> dict[str, EncodedColumn]:
    """Fit an encoder to each column of `table`, and return the encoded columns by name."""
    units = simplify_units(table.units)

    def fit_encoder(column: Column) -> ColumnEncoder:
        if column.kind is ColumnType.CATEGORY:
            return CategoricalEncoder(column, table.frame[column.name].array, units)
        column, numbers, missing = prepare_censored_column(
            column, table.get_numbers(column.name), table.missing.get(column.name), units
        )
        create_encoder = create_date_encoder if column.kind is ColumnType.DATE else NumericEncoder
        return create_encoder(column, numbers, missing, units)

    encoders = select_mapper(len(table), is_memory_intensive=True)(fit_encoder, table.columns)
    return {encoder.column.name: encoder.training for encoder in encoders}


def encode_column(encoder: ColumnEncoder, table: Table) -> EncodedColumn:
    """Encode the column of `table` that the already fitted `encoder` names."""
    name = encoder.column.name
    if isinstance(encoder, CategoricalEncoder):
        return encoder.from_labels(table.frame[name].array)
    assert isinstance(encoder, NumericEncoder)
    missing_codes = table.missing.get(name)
    codes = (
        None
        if missing_codes is None
        else missing_codes.set_categories(encoder.missing_codes).codes + 1
    )
    return encoder.from_numbers(table.get_numbers(name), codes)


def decode_columns(columns: Sequence[EncodedColumn]) -> Table:
    """Decode `columns` into a table, with their missing codes."""
    decoded = {encoded.encoder.column.name: encoded.encoder.decode(encoded) for encoded in columns}
    return Table(
        tuple(encoded.encoder.column for encoded in columns),
        pd.DataFrame({name: values for name, (values, _) in decoded.items()}, copy=False),
        {
            name: missing_codes
            for name, (_, missing_codes) in decoded.items()
            if missing_codes is not None
        },
    )


def build_code_matrix(columns: Sequence[EncodedColumn], row_count: int) -> Ints:
    """Return the codes of `columns` as a row-major matrix of `row_count` rows, for the kernels."""
    matrix = np.empty((row_count, len(columns)), CODE_DTYPE)
    for start in range(0, row_count, _CACHE_BLOCK_ROWS):
        block = slice(start, start + _CACHE_BLOCK_ROWS)
        for position, encoded in enumerate(columns):
            matrix[block, position] = encoded.codes[block]
    return matrix
