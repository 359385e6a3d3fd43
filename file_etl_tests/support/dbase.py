import struct


def dbase(fields, records, version=3, code_page=0, count=None):
    """A table of fields (name, type, length, and perhaps flags), and of records as bytes."""
    descriptors = b"".join(
        name.ljust(11, b"\0") + kind + bytes(4) + bytes([length, 0, *flags]).ljust(16, b"\0")
        for name, kind, length, *flags in fields
    )
    sizes = count or len(records), 33 + len(descriptors), 1 + sum(field[2] for field in fields)
    head = struct.pack("<4BIHH17xB2x", version, 124, 5, 6, *sizes, code_page)
    return head + descriptors + b"\r" + b"".join(records) + b"\x1a"
