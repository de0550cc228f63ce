"""Time and peak memory of a command on a table like a national register, with 24 columns.

python benchmarks/census_scale.py DIRECTORY ROWS [--format parquet] [--id text] [--command run]

The table is generated once, chunk by chunk, and stays in DIRECTORY for later measurements.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

CHUNK_ROWS = 500_000
_POLL_SECONDS = 0.1
_POLLS_PER_LISTING = 20  # Listing the process tree reads every process of the machine.
_ID_MULTIPLIER, _ID_MODULUS = 387_420_489, 900_000_011  # Coprime, so ids are distinct.


def generate_chunk(start, row_count, id_type):
    """The people from row `start` on. With `id_type` "none", a sector stands in for the id."""
    rng = np.random.default_rng(start)

    def draw_normal(scale=1.0):
        return rng.normal(0, scale, row_count)

    def to_labels(codes, labels, is_blank=None):
        return pa.array(labels).take(pa.array(np.asarray(codes, int), mask=is_blank))

    def to_dates(days, is_blank=None):
        return pa.array(days.astype(np.int32), pa.date32(), mask=is_blank)

    age = rng.triangular(0, 30, 100, row_count).astype(int)
    is_female = rng.random(row_count) < 0.48 + age / 1500
    municipality = (400 * rng.random(row_count) ** 2).astype(int)
    urbanity = np.digitize(municipality + draw_normal(60), [60, 220])
    ability = draw_normal() - 0.2 * urbanity
    education = np.minimum(np.digitize(ability + draw_normal(0.7), [-1.3, -0.5, 0.3, 1]), age // 6)
    is_employed = (age >= 16) & (age + draw_normal(3) < 65) & (ability + draw_normal() > -1.4)
    activity = np.select([is_employed, age < 22, age > 60], [0, 1, 2], 3)
    occupation = np.clip(100 - 18 * education + draw_normal(18), 0, 119).astype(int)
    industry = (occupation // 3 + rng.geometric(0.2, row_count)) % 60
    hours = np.clip(39 - 6 * is_female + draw_normal(8), 1, 70).astype(int) * is_employed
    wages = np.rint(hours * np.exp(6.3 + 0.15 * education + 0.008 * age + draw_normal(0.35)))
    pension = np.rint((activity == 2) * np.exp(9.5 + 0.12 * education + draw_normal(0.3)))
    benefits = np.rint((activity == 3) * np.exp(8.8 + draw_normal(0.5)))
    has_capital = (age >= 18) & (ability + draw_normal() > 0.6)
    capital = np.round(has_capital * np.exp(5 + 0.03 * age + draw_normal(1.2)), 2)
    tax = np.rint(np.maximum(wages + pension - 9000, 0) * (0.3 + draw_normal(0.02)))
    marital = np.where(age < 18, 0, np.digitize(age + draw_normal(14), [33, 66, 84]))
    country = np.where(draw_normal() > 0.9 + 0.3 * urbanity, rng.geometric(0.08, row_count) % 60, 0)
    birth_day = 20_089 - (365.25 * (age + rng.random(row_count))).astype(int)
    move_day = 20_089 - (20_089 - birth_day) * rng.random(row_count) ** 2
    ids = 10**8 + np.arange(start, start + row_count) * _ID_MULTIPLIER % _ID_MODULUS
    first_columns = {
        "number": {"person_id": pa.array(ids)},
        "text": {"person_id": pc.utf8_replace_slice(pa.array(ids).cast(pa.string()), 0, 0, "P-")},
        "none": {"sector": to_labels(industry % 3, ["private", "public", "other"], ~is_employed)},
    }
    columns = first_columns[id_type] | {
        "sex": to_labels(is_female, ["male", "female"]),
        "age": age,
        "birth_date": to_dates(birth_day),
        "region": to_labels(municipality // 25, [f"R{code:02}" for code in range(16)]),
        "municipality": to_labels(municipality, [f"M{code:03}" for code in range(400)]),
        "urbanity": to_labels(urbanity, ["city", "town", "rural"]),
        "birth_country": to_labels(country, [f"C{code:02}" for code in range(60)]),
        "marital_status": to_labels(marital, ["single", "married", "divorced", "widowed"]),
        "household_size": 1 + (marital == 1) + rng.poisson(np.where(age < 50, 1.2, 0.2)).clip(0, 7),
        "education": to_labels(education, ["none", "primary", "lower", "upper", "tertiary"]),
        "activity": to_labels(activity, ["employed", "in education", "retired", "other"]),
        "occupation": to_labels(occupation, [f"O{code:03}" for code in range(120)], ~is_employed),
        "industry": to_labels(industry, [f"I{code:02}" for code in range(60)], ~is_employed),
        "weekly_hours": pa.array(hours, mask=~is_employed),
        "wages": wages.astype(int),
        "pension": pension.astype(int),
        "benefits": benefits.astype(int),
        "capital_income": capital,
        "tax": tax.astype(int),
        "tenure": to_labels(ability + age / 40 + draw_normal() > 0.5, ["rented", "owned"]),
        "floor_area": np.rint(np.exp(4.3 + 0.2 * urbanity + 0.1 * ability + draw_normal(0.3))),
        "moved_in": to_dates(move_day, rng.random(row_count) < 0.03),
        "doctor_visits": rng.poisson(np.exp(0.02 * age + 0.2 * is_female)),
    }
    return pa.table(columns)


def write_register(directory, row_count, file_format="csv", id_type="number"):
    """The path of the register in `directory`: a CSV file, or a directory of Parquet files."""
    path = directory / f"register_{row_count}_{id_type}{'.csv' * (file_format == 'csv')}"
    if path.exists():
        return path
    partial_path = path.with_name(f"partial_{path.name}")
    (directory if file_format == "csv" else partial_path).mkdir(parents=True, exist_ok=True)
    for start in range(0, row_count, CHUNK_ROWS):
        chunk = generate_chunk(start, min(CHUNK_ROWS, row_count - start), id_type)
        if file_format == "parquet":
            pq.write_table(chunk, partial_path / f"part-{start // CHUNK_ROWS:04}.parquet")
            continue
        with partial_path.open("ab" if start else "wb") as file:
            options = csv.WriteOptions(include_header=not start, quoting_style="none")
            csv.write_csv(chunk, file, options)
    return partial_path.rename(path)


def measure_command(arguments, directory):
    """Run `arguments`, and describe the time and peak memory of its process tree.

    The disk figure is the largest fall in the free space of `directory`.
    """
    start, start_times = time.perf_counter(), os.times()
    peak_bytes, free_bytes = 0, [shutil.disk_usage(directory).free]
    process = psutil.Popen(arguments, stdin=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            tree = [process, *process.children(recursive=True)]
            for _ in range(_POLLS_PER_LISTING):
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in tree))
                if process.poll() is None:
                    time.sleep(_POLL_SECONDS)
        free_bytes.append(shutil.disk_usage(directory).free)
    cpu_seconds = sum(os.times()[2:4]) - sum(start_times[2:4])
    return (
        f"exit status {process.returncode}, {time.perf_counter() - start:.0f} s, "
        f"{cpu_seconds:.0f} CPU s, {peak_bytes / 1e9:.2f} GB of memory, "
        f"{(free_bytes[0] - min(free_bytes)) / 1e9:.1f} GB of disk"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("rows", type=int)
    parser.add_argument("--format", choices=["csv", "parquet"], default="csv")
    parser.add_argument("--id", choices=["number", "text", "none"], default="number")
    parser.add_argument("--command", choices=["run", "synthesize", "check"], default="run")
    options = parser.parse_args()
    path = write_register(options.directory.resolve(), options.rows, options.format, options.id)
    output_directory = path.with_name(f"{path.stem}_{options.format}_{options.command}")
    shutil.rmtree(output_directory, ignore_errors=True)
    output_directory.mkdir()
    study_path = output_directory / "study.yaml"
    study_path.write_text(
        f"name: register\ninput: {{path: {path}}}\nrelease: {{formats: [{options.format}]}}\n"
    )
    arguments = [sys.executable, "-m", "synthwright", options.command, study_path]
    if options.command == "synthesize":
        arguments += ["-o", output_directory / f"synthetic.{options.format}"]
    usage = measure_command(arguments, output_directory)
    print(f"{options.command}, {options.rows:,} rows, {options.format}, id {options.id}: {usage}")


if __name__ == "__main__":
    main()
