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
    """Has one recording for each of the originals, in the minutes up to now."""
    Path(folder).mkdir()
    Path(folder, "layout").write_text("mixprof agent 1\n")
    contents = {path: contents_of(Path(path).read_bytes()) for path in set(originals)}
    now = datetime.datetime.now(datetime.timezone.utc)
    with open(Path(folder, INDEX), "wb") as index:
        for minute, original in enumerate(originals):
            # Half a minute off, so that a query for whole minutes ends well inside a file.
            start = now - datetime.timedelta(minutes=len(originals) - minute - 0.5)
            name = f"mixprof-{start:%Y%m%dT%H%M%S}.000Z.data"
            os.link(original, Path(folder, name))
            index.write(struct.pack("<40sI", name.encode(), len(contents[original]))
                        + contents[original])
    return folder
