"""Writes .nettrace files from the format's document, for events that no runtime here sends."""

import struct
from struct import pack


def utf16(text):
    return text.encode("utf-16-le") + b"\0\0"


def _object(name, version):
    return b"\5\5\1" + pack("<III", version, version, len(name)) + name.encode() + b"\6"


def version_4(events):
    """Events are (provider, id, payload). They come from one thread, a microsecond apart."""
    data = bytearray(b"Nettrace\x14\0\0\0!FastSerialization.1" + _object("Trace", 4))
    data += pack("<8HQQIIII", 2026, 1, 4, 1, 0, 0, 0, 0, 1000, 10**9, 8, 77, 1, 0) + b"\6"
    kinds = {kind: number + 1 for number, kind in enumerate({event[:2] for event in events})}

    def add_block(name, blobs):
        body = pack("<HHQQ", 20, 0, 0, 0)
        for number, (kind, payload) in enumerate(blobs, 1):
            body += pack("<IIIQQIIQ32xI", 76 + len(payload), kind, number, 77, 77, 0, 0,
                         1000 * number, len(payload)) + payload + bytes(-len(payload) % 4)
        data.extend(_object(name, 2) + struct.pack("<I", len(body)))
        data.extend(bytes(-len(data) % 4) + body + b"\6")

    add_block("MetadataBlock", [(0, pack("<I", number) + utf16(provider) + pack("<I", event))
                                for (provider, event), number in kinds.items()])
    add_block("EventBlock", [(kinds[event[:2]], event[2]) for event in events])
    return bytes(data + b"\1")
