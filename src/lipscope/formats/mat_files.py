"""The variables of a MAT-file: arrays of numbers, arrays of strings, and cells as lists.

Version 5 is parsed here, since `scipy.io.loadmat` crashes the process on damaged files and has no limit on size.
"""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lipscope.formats import files
from lipscope.formats.hdf5 import open_hdf5
from lipscope.network.tensors.limits import checked

HEADER = 128  # bytes, the last four of which give the version and the byte order
TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8", 17: "u2", 18: "u4"}
MATRIX, COMPRESSED, UTF8 = 14, 15, 16  # the other types of element
CELL, CHAR, NUMERIC, COMPLEX = 1, 4, range(6, 16), 0x800  # classes of array, and a flag
OTHER = np.array(None)  # stands for a structure, an object, a cell within a cell, or a sparse or complex array


def read_variables(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        version = file.read(HEADER)[HEADER - 4 :]
        if version == b"\x00\x02IM":
            return _version_73(path)
        if version != b"\x00\x01IM":
            raise ValueError("it has no little-endian header of version 5 to 7.3")
        content = memoryview(file.read())
    variables, total = {}, 0
    for kind, data in _elements(content):
        if kind == COMPRESSED:
            data = memoryview(zlib.decompressobj().decompress(data, files.MAX_BYTES - total + 1))
            files.within_limit(total := total + len(data))
            kind, data = next(_elements(data))
        name, value = _array(kind, data, nested=False)
        variables[name] = value
    return variables


def _elements(data: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Each tagged element's type and bytes. A tag that holds its own length in its upper half is a short one."""
    while data:
        kind, size = np.frombuffer(data, "<u4", 2).tolist()
        kind, size, start = (kind & 0xFFFF, kind >> 16, 4) if kind >> 16 else (kind, size, 8)
        end = start + size
        if end > len(data):
            raise ValueError("a variable runs past its end")
        yield kind, data[start:end]
        data = data[end if kind == COMPRESSED else end + -end % 8 :]


def _array(kind: int, data: memoryview, *, nested: bool) -> tuple[str, Any]:
    if kind != MATRIX or not data:
        return "", OTHER
    parts = _elements(data)
    flags, sizes, (_, name) = int(_numbers(*next(parts))[0]), next(parts), next(parts)
    category, label = flags & 0xFF, bytes(name).decode("latin-1")
    if flags & COMPLEX or category not in (CELL, CHAR, *NUMERIC) or (nested and category == CELL):
        return label, OTHER
    shape = checked(_numbers(*sizes))
    if category == CELL:
        entries = [_array(*part, nested=True)[1] for part in parts]
        if len(entries) != np.prod(shape):
            raise ValueError(f"the cell {label} does not hold the entries that it declares")
        return label, entries
    values = _numbers(*next(parts)).reshape(shape, order="F")
    return label, _rows(values) if category == CHAR else values


def _numbers(kind: int, data: memoryview) -> Any:
    if kind == UTF8:
        return np.frombuffer(bytes(data).decode().encode("utf-32-le"), "<u4")
    return np.frombuffer(data, "<" + TYPES[kind])


def _rows(codes: Any) -> Any:
    return np.array(["".join(map(chr, row)) for row in np.atleast_2d(codes)])


def _version_73(path: Path) -> dict[str, Any]:
    """HDF5, in which axes are reversed and a cell holds references."""

    def array(item: Any) -> Any:
        if not hasattr(item, "dtype") or item.attrs.get("MATLAB_empty"):
            return OTHER
        return _rows(item[()].T) if item.attrs.get("MATLAB_class") == b"char" else item[()].T

    def variable(item: Any) -> Any:
        values = array(item)
        if values is OTHER or values.dtype != object:
            return values
        entries = [item.file[reference] for reference in values.ravel(order="F")]
        files.within_limit(sum(getattr(entry, "nbytes", 0) for entry in entries))
        return list(map(array, entries))

    with open_hdf5(path) as file:
        return {name: variable(item) for name, item in file.items() if not name.startswith("#")}
