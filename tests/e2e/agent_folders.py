"""Makes an agent's folder of many minutes from copies of real recordings, by docs/recordings.md."""

import datetime
import os
import struct
from pathlib import Path

FOOTER = struct.Struct("<QQQII12sI")
INDEX = ".mixprof-index"


def contents_of(recording):
    *_, count, _, magic, _ = FOOTER.unpack(recording[-FOOTER.size:])
    assert magic == b"mixprof has\0"
    return recording[-FOOTER.size - 4 * count:]


def folder_of_minutes(folder, originals):
    """Has one recording for each of the originals. Returns their names."""
    Path(folder).mkdir()
    Path(folder, "layout").write_text("mixprof agent 1\n")
    contents = {path: contents_of(Path(path).read_bytes()) for path in set(originals)}
    names = []
    with open(Path(folder, INDEX), "wb") as index:
        for minute, original in enumerate(originals):
            start = datetime.datetime(2026, 1, 31) + datetime.timedelta(minutes=minute)
            names.append(f"mixprof-{start:%Y%m%dT%H%M%S}.000Z.data")
            os.link(original, Path(folder, names[-1]))
            index.write(struct.pack("<40sI", names[-1].encode(), len(contents[original]))
                        + contents[original])
    return names
