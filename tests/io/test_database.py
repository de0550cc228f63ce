import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy

from support.external_dependencies import require_program
from support.tables import format_table
from synthwright.core.errors import DataError, InputUnavailable, StudyError
from synthwright.io.reading import read_table
from synthwright.schemas.input import Database, Input

PASSWORD = "marker-5518"
SETUP_STATEMENTS = (
    "CREATE TABLE people (zip TEXT, age INTEGER, pay NUMERIC(9, 2), born DATE)",
    "INSERT INTO people VALUES ('00501', 34, 10.25, '1990-03-25'), ('SECRET', NULL, 7, NULL)",
)


@pytest.fixture(scope="module")
def postgres():
    program_directory = Path(
        require_program("initdb", *Path("/usr/lib/postgresql").glob("*/bin"))
    ).parent
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "password").write_text(PASSWORD)
        if user:
            shutil.chown(directory, user)

        def run_program(name, *arguments):
            command = [program_directory / name, "-D", "data", *arguments]
            subprocess.run(command, cwd=directory, user=user, check=True, capture_output=True)

        run_program(
            "initdb", "-U", "steward", "--pwfile", "password", "-A", "scram-sha-256", "--no-sync"
        )
        run_program("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F")
        try:
            url = f"postgresql+psycopg://steward:{PASSWORD}@127.0.0.1:{port}/postgres"
            with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).begin() as connection:
                for statement in SETUP_STATEMENTS:
                    connection.exec_driver_sql(statement)
            yield url
        finally:
            run_program("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture
def sqlite(tmp_path):
    with closing(sqlite3.connect(tmp_path / "people.db")) as connection:
        connection.executescript(";".join(SETUP_STATEMENTS))
    return f"sqlite:///{tmp_path / 'people.db'}"


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, monkeypatch):
    monkeypatch.setenv("SURVEY_URL", request.getfixturevalue(request.param))


def run_query(sql):
    return read_table(Input(database=Database(url_variable="SURVEY_URL", query=sql)), {})


def test_read_query_with_select_returns_typed_table(database):
    table = run_query("SELECT * FROM people WHERE zip NOT LIKE '%:x%' ORDER BY zip")
    assert [column.kind for column in table.columns] == ["category", "number", "number", "date"]
    assert format_table(table) == {
        "zip": ["00501", "SECRET"],
        "age": ["34", None],
        "pay": ["10.25", "7"],
        "born": ["1990-03-25", None],
    }


def test_read_query_with_delete_raises_and_keeps_rows(database):
    with pytest.raises(DataError, match="only reads"):
        run_query("DELETE FROM people RETURNING zip")
    assert len(run_query("SELECT * FROM people")) == 2


def test_read_query_with_empty_result_raises(database):
    with pytest.raises(DataError, match="no rows"):
        run_query("SELECT * FROM people WHERE age > 200")


def test_read_query_with_driver_error_shows_no_cell(postgres, monkeypatch):
    monkeypatch.setenv("SURVEY_URL", postgres)
    with pytest.raises(DataError, match="InvalidTextRepresentation") as error:
        run_query("SELECT CAST(zip AS INTEGER) FROM people")
    assert "SECRET" not in str(error.value)
    assert error.value.__context__ is None


def test_read_query_with_wrong_password_shows_no_credential(postgres, monkeypatch, caplog):
    monkeypatch.setenv("SURVEY_URL", postgres.replace(PASSWORD, f"{PASSWORD}-wrong"))
    with caplog.at_level("DEBUG"), pytest.raises(InputUnavailable) as error:
        run_query("SELECT 1")
    assert PASSWORD not in f"{error.value}{error.value.__context__}{caplog.text}"


@pytest.mark.parametrize("url", ["", f"steward:{PASSWORD}"])
def test_read_query_with_missing_or_malformed_url_raises(monkeypatch, url):
    monkeypatch.setenv("SURVEY_URL", url)
    with pytest.raises(StudyError, match="environment variable") as error:
        run_query("SELECT 1")
    assert PASSWORD not in str(error.value)


@pytest.mark.parametrize("sql_type", ["BIGINT", "NUMERIC(18)"])
@pytest.mark.parametrize("sign", [1, -1])
def test_read_query_with_large_ids_and_null_keeps_them_exact(database, sql_type, sign):
    ids = [str(sign * (10**17 + offset)) for offset in range(3)]
    selects = [f"SELECT CAST({value} AS {sql_type}) AS id" for value in (*ids, "NULL")]
    assert format_table(run_query(" UNION ALL ".join(selects)))["id"] == [*ids, None]


def test_read_query_with_intervals_and_zoned_dates_keeps_their_meaning(postgres, monkeypatch):
    monkeypatch.setenv("SURVEY_URL", f"{postgres}?options=-c%20timezone%3DEurope/Oslo")
    table = run_query(
        "SELECT * FROM (VALUES (interval '1 day 13:30', timestamptz '2020-01-01'), "
        "(interval '45 min', timestamptz '2020-07-01'), (NULL, NULL)) AS cells (worked, due)"
    )
    assert format_table(table) == {
        "worked": ["37:30:00", "0:45:00", None],
        "due": ["2020-01-01T00:00:00+01:00", "2020-07-01T00:00:00+02:00", None],
    }
