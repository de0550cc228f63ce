"""Conversion between UTC, in which timestamps are stored, and a zone's local time."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Timestamps = NDArray[np.datetime64]


def convert_to_local(timestamps: Timestamps, zone: str) -> Timestamps:
    """The local time in `zone`, a name or an offset such as +01:00, of the UTC `timestamps`."""
    local = pd.DatetimeIndex(timestamps, tz="UTC").tz_convert(zone).tz_localize(None)
    return np.asarray(local, "datetime64[us]")


def convert_to_utc(timestamps: Timestamps, zone: str) -> Timestamps:
    """The UTC time of the local `timestamps` in `zone`.

    A time that the clocks skip moves forward, and a repeated one is its first occurrence.
    """
    aware = pd.DatetimeIndex(timestamps).tz_localize(
        zone, ambiguous=np.ones(len(timestamps), np.bool_), nonexistent="shift_forward"
    )
    return np.asarray(aware.tz_convert(None), "datetime64[us]")
