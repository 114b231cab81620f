"""Writes .nettrace files from the format's document, for events that no runtime here sends."""

import uuid
from struct import pack


def utf16(text):
    return text.encode("utf-16-le") + b"\0\0"


def _object(name, version):
    return b"\5\5\1" + pack("<III", version, version, len(name)) + name.encode() + b"\6"


def version_4(events):
    """Events are (provider, id, payload). They come from one thread, a microsecond apart."""
    data = bytearray(b"Nettrace\x14\0\0\0!FastSerialization.1" + _object("Trace", 4))
    data += pack("<8HQQIIII", 2026, 1, 4, 1, 0, 0, 0, 0, 1000, 10**9, 8, 77, 1, 0) + b"\6"
    kinds = {kind: index + 1 for index, kind in enumerate({event[:2] for event in events})}

    def add_block(name, blobs):
        body = pack("<HHQQ", 20, 0, 0, 0)
        for index, (kind, payload) in enumerate(blobs, 1):
            body += pack("<IIIQQIIQ32xI", 76 + len(payload), kind, index, 77, 77, 0, 0,
                         1000 * index, len(payload)) + payload + bytes(-len(payload) % 4)
        data.extend(_object(name, 2) + pack("<I", len(body)))
        data.extend(bytes(-len(data) % 4) + body + b"\6")

    add_block("MetadataBlock", [(0, pack("<I", index) + utf16(provider) + pack("<I", event))
                                for (provider, event), index in kinds.items()])
    add_block("EventBlock", [(kinds[event[:2]], event[2]) for event in events])
    return bytes(data + b"\1")


def number(value):
    return bytes([value & 0x7f | 0x80]) + number(value >> 7) if value > 0x7f else bytes([value])


def fields(*values):
    """A payload of the Universal providers."""
    return b"".join(pack("<H", len(value.encode())) + value.encode() if isinstance(value, str)
                    else number(value) for value in values)


def version_6(events, is_compressed=True, per_block=3):
    """Events are (provider, id, name, pid, tid, payload, stack). Each block starts afresh."""
    def text(value):
        return number(len(value.encode())) + value.encode()

    def block(kind, body):
        return pack("<I", len(body) | kind << 24) + body

    def row(body):
        return pack("<H", len(body)) + body

    guids = {"Universal.System": "8c107b6c-79f8-5231-4de6-2a0e20a3f562",
             "Universal.Events": "bc5e5d63-9799-5873-33d9-fba8316cef71"}
    kinds = {kind: index for index, kind in enumerate(sorted({event[:3] for event in events}), 1)}
    data = b"Nettrace" + pack("<3I", 0, 6, 1) + block(
        1, pack("<8HQQII", 2026, 1, 4, 1, 0, 0, 0, 0, 1000, 10**7, 8, 1) +
        text("HardwareThreadCount") + text("2"))
    data += block(99, b"of a later minor version") + block(3, row(b"") + b"".join(
        row(number(index) + text(provider) + number(event) + text(name) + pack("<H", 0) +
            row(b"\7" + uuid.UUID(guids[provider]).bytes_le))
        for (provider, event, name), index in kinds.items()))
    for first in range(0, len(events), per_block):
        chosen = events[first:first + per_block]
        data += block(6, b"".join(
            row(number(index) + b"\2" + number(event[3]) + b"\3" + number(event[4]))
            for index, event in enumerate(chosen, 1)))
        data += block(5, pack("<II", 1, len(chosen)) + b"".join(
            pack(f"<I{len(event[6])}Q", 8 * len(event[6]), *event[6]) for event in chosen))
        data += block(8, pack("<IIBQ", 1, 1, 0x84, 7))
        body = pack("<HHQQ", 20, is_compressed, 0, 0)
        for index, (*kind, _, _, payload, _) in enumerate(chosen, 1):
            time, kind = 2000 + 10 * (first + index), kinds[tuple(kind)]
            body += (b"\xdf" + fields(kind, 0, 1, 0, index, index, time if index == 1 else 10, 1,
                                      len(payload)) if is_compressed
                     else pack("<IIIQQIIQII", 48 + len(payload), kind, index, index, 1, 0, index,
                               time, 1, len(payload))) + payload
        data += block(2, body) + block(4, pack("<QII", time, 1, 0))
    return data + block(0, b"")
