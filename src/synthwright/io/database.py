"""Reads the result of a SQL query.

Driver errors may quote the password or a cell, so their messages are never shown.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd
import sqlalchemy
from sqlalchemy.exc import SQLAlchemyError

from synthwright.core.errors import DataError, InputUnavailable, StudyError, format_suggestion
from synthwright.core.spill import SpillArena
from synthwright.io import limits
from synthwright.io.concatenation import concatenate_columns
from synthwright.io.dataframe import build_raw_table
from synthwright.io.raw import RawTable
from synthwright.schemas.input import Database

_BATCH_ROWS = 50_000


def read_query(database: Database) -> RawTable:
    """Run `database.query` against the URL in the environment variable `database.url_variable`."""
    with _open_connection(database.url_variable) as connection:
        try:
            return _fetch_table(connection, database.query)
        except SQLAlchemyError as error:
            error_type = type(getattr(error, "orig", None) or error).__name__
            is_disconnected = getattr(error, "connection_invalidated", False)
    if is_disconnected:
        raise InputUnavailable("The database closed the connection during the query.")
    raise DataError(
        f"input.database.query failed ({error_type}). It must be one statement that only reads. "
        "Try it in the database's own client."
    )


def reflect_database(
    url_variable: str, table_names: Sequence[str] = ()
) -> tuple[dict[str, str], list[tuple[str, str, str, str]]]:
    """A query for each of `table_names`, or for every table, and the declared foreign keys.

    Each pair of key columns is listed as its table and column, then its parent's.
    """
    metadata = sqlalchemy.MetaData()
    with _open_connection(url_variable) as connection:
        with suppress(SQLAlchemyError):
            metadata.reflect(connection)
        dialect = connection.dialect
    for name in table_names:
        if name not in metadata.tables:
            hint = format_suggestion(name, metadata.tables)
            raise StudyError(f"The database in {url_variable} has no table {name!r}.{hint}")
    tables = [metadata.tables[name] for name in table_names or metadata.tables]
    if len(tables) < 2:
        raise StudyError(
            f"Fewer than two tables can be read from the database in {url_variable}. For one, "
            "also --set input.database.query."
        )
    quote, queries = dialect.identifier_preparer, {}
    for table in tables:
        order = ", ".join(quote.quote(column.name) for column in table.primary_key.columns)
        order_clause = f" ORDER BY {order}" if order else ""
        queries[table.key] = f"SELECT * FROM {quote.format_table(table)}{order_clause}"
    links = [
        (table.key, key.parent.name, key.column.table.key, key.column.name)
        for table in tables
        for key in table.foreign_keys
        if key.column.table.key in queries
    ]
    return queries, links


def get_database_path(database: Database) -> Path | None:
    """The file path in the URL of `database` if it is embedded, as SQLite is; otherwise None."""
    with suppress(SQLAlchemyError, ValueError):  # `read_query` reports a missing or invalid URL.
        url = sqlalchemy.make_url(os.environ.get(database.url_variable, ""))
        if url.database and not url.host:
            return Path(url.database)
    return None


def _open_connection(url_variable: str) -> sqlalchemy.Connection:
    engine = _create_engine(url_variable)
    with suppress(SQLAlchemyError):
        return engine.connect()
    raise InputUnavailable(
        f"Could not connect to the database in {url_variable}. Check that it is running, and check "
        "the host, the user and the password."
    )


def _create_engine(url_variable: str) -> sqlalchemy.Engine:
    if not os.environ.get(url_variable):
        raise StudyError(
            "input.database.url_variable names an environment variable that is not set. "
            "Set it to a URL such as postgresql+psycopg://USER:PASSWORD@HOST/DATABASE."
        )
    try:
        url = sqlalchemy.make_url(os.environ[url_variable])
        # SQLite would create the file.
        if url.get_backend_name() == "sqlite" and not Path(url.database or "").is_file():
            raise DataError(f"The SQLite file in {url_variable} does not exist.")
        return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool, hide_parameters=True)
    except ImportError as error:
        reason = f"needs the driver {error.name}. Install it"
    except SQLAlchemyError, ValueError:
        reason = (
            "is no SQLAlchemy URL. Write it as postgresql+psycopg://USER:PASSWORD@HOST/DATABASE"
        )
    raise StudyError(f"The environment variable {url_variable} {reason}.")


def _fetch_table(connection: sqlalchemy.Connection, query: str) -> RawTable:
    """Fetch the result of `query` without committing, in read-only mode where that is supported."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("PRAGMA query_only = ON")
    connection.execution_options(
        postgresql_readonly=True, no_parameters=True, yield_per=_BATCH_ROWS
    )
    result = connection.exec_driver_sql(query)
    names = list(result.keys())
    arena, batches, row_count = SpillArena(), [], 0
    for rows in result.partitions(_BATCH_ROWS):
        row_count += len(rows)
        limits.check_shape(row_count, len(names))
        batch = build_raw_table(pd.DataFrame(map(tuple, rows), columns=names, dtype=object))
        batches.append([column.spill_cells(arena.store_array) for column in batch.columns])
    if not batches:
        return build_raw_table(pd.DataFrame(columns=names, dtype=object))
    return RawTable([concatenate_columns(parts) for parts in zip(*batches, strict=True)])
