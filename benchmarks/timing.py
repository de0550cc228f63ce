"""What features.py and commands.py share: their table, their options and their output."""

import argparse
from typing import NamedTuple

import numpy as np
import pandas as pd
from census_scale import generate_chunk
from common import print_table

HOUSEHOLD_COLUMNS = ["region", "municipality", "urbanity", "tenure", "floor_area"]


class Timing(NamedTuple):
    cpu_seconds: float
    wall_seconds: float
    peak_kilobytes: int


def generate_register(row_count):
    """`row_count` people of the register in census_scale.py, with its 24 columns."""
    return generate_chunk(0, row_count, "number").to_pandas(date_as_object=False)


def assign_households(register):
    """`register` in households of 2.5 people on average, which share `HOUSEHOLD_COLUMNS`."""
    is_first = np.random.default_rng(0).random(len(register)) < 0.4
    frame = register.assign(household=is_first.cumsum()).drop(columns="household_size")
    households = frame.groupby("household")
    frame[HOUSEHOLD_COLUMNS] = households[HOUSEHOLD_COLUMNS].transform("first")
    return frame.assign(member=households.cumcount() + 1)


def build_parser(description):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=5000, help="the smaller table's row count")
    return parser


def print_timings(title, timings_by_size):
    """Print one table. `timings_by_size` maps two headings to each case's `Timing`."""
    (small_heading, small), (large_heading, large) = timings_by_size.items()
    rows = {
        name: {
            f"{small_heading}: CPU s": f"{small[name].cpu_seconds:.2f}",
            "wall s": f"{small[name].wall_seconds:.2f}",
            f"{large_heading}: CPU s": f"{large[name].cpu_seconds:.2f}",
            "wall s ": f"{large[name].wall_seconds:.2f}",
            "peak GB": f"{large[name].peak_kilobytes / 1e6:.1f}",
            "CPU ratio": f"{large[name].cpu_seconds / small[name].cpu_seconds:.1f}",
        }
        for name in small
    }
    print_table(pd.DataFrame(rows).T.rename_axis(title))
