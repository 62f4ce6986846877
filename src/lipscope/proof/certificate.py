"""A claim and its proof as plain data, and the file that holds them. docs/certificate.md gives the format."""

import json
import math
import zipfile
import zlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lipscope.runtime.errors import InputError
from lipscope.runtime.files import PathLike, atomic_write

FORMAT, VERSION = "lipscope-certificate", 1
MANIFEST = "certificate.json"
MAX_BYTES, MAX_MANIFEST_BYTES = 2**35, 2**28  # unpacked


@dataclass(frozen=True, eq=False)
class Certificate:
    """Evidence that `ls.check` can verify. Its parts are JSON values and NumPy arrays."""

    model: dict[str, Any]  # the fingerprint, and how the model was loaded
    claim: dict[str, Any]
    proof: dict[str, Any] = field(repr=False)

    def save(self, path: PathLike) -> None:
        """Write a zip file of one JSON document and the arrays that it names."""
        with atomic_write(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:

            def stored(value: Any) -> Any:
                if isinstance(value, np.ndarray):
                    name = f"{len(archive.namelist())}.npy"
                    with archive.open(name, "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, value, allow_pickle=False)
                    return {"$array": name}
                if isinstance(value, dict):
                    return {key: stored(item) for key, item in value.items()}
                if isinstance(value, list | tuple):
                    return [stored(item) for item in value]
                value = value.item() if isinstance(value, np.generic) else value
                return {"$float": str(value)} if isinstance(value, float) and math.isinf(value) else value

            document = {"format": FORMAT, "version": VERSION, **stored(vars(self))}
            archive.writestr(MANIFEST, json.dumps(document, allow_nan=False))

    @classmethod
    def load(cls, path: PathLike) -> "Certificate":
        """Read a saved certificate, without checking its proof."""
        try:
            with zipfile.ZipFile(path) as archive:
                document = _read(archive)
            if document["format"] != FORMAT:
                raise ValueError("it has another format")
            version = document["version"]
            parts = [dict(document[key]) for key in ("model", "claim", "proof") if version == VERSION]
        except OSError as error:
            raise InputError(f"Cannot read the certificate {path}: {error.strerror or error}.") from error
        except _DAMAGE as error:
            raise InputError(
                f"{path} is not a whole lipscope certificate ({error}). Save one with `lipscope bound --certificate`."
            ) from error
        if version != VERSION:
            raise InputError(f"{path} has certificate version {version!r}. Upgrade lipscope to read it.")
        return cls(*parts)


_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, ValueError, TypeError, RuntimeError, MemoryError)


def _read(archive: zipfile.ZipFile) -> Any:
    if sum(info.file_size for info in archive.infolist()) > MAX_BYTES:
        raise ValueError(f"it unpacks to more than {MAX_BYTES >> 30} GB")
    if archive.getinfo(MANIFEST).file_size > MAX_MANIFEST_BYTES:
        raise ValueError(f"its JSON is longer than {MAX_MANIFEST_BYTES >> 20} MB")
    unread = set(archive.namelist())

    def restored(fields: dict[str, Any]) -> Any:
        if "$array" in fields:
            unread.remove(fields["$array"])  # each array is named once, so that the size limit holds
            with archive.open(fields["$array"]) as member:
                return np.lib.format.read_array(member, allow_pickle=False)
        return float(fields["$float"]) if "$float" in fields else fields

    return json.loads(archive.read(MANIFEST), object_hook=restored)
