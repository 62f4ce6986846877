"""Reading files and archives within stated limits."""

import json
import zipfile
from typing import IO, Any

from lipscope.runtime.errors import ModelError

MAX_BYTES = 2**31  # of a file, or of all that it unpacks to
MAX_TEXT = 2**26  # bytes of JSON


def within_limit(size: int, limit: int | None = None) -> None:
    limit = limit or MAX_BYTES
    if size > limit:
        raise ModelError(f"The file holds, or unpacks to, more than the limit of {limit // 2**20:,} MiB.")


def read_limited(file: Any) -> bytes:
    """All of a stream that may be compressed. Its length is found first, in constant memory."""
    while file.read(2**22):
        within_limit(file.tell())
    file.seek(0)
    return file.read()


def open_archive(file: Any) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(file)
    within_limit(sum(member.file_size for member in archive.infolist()))
    return archive


def read_json(file: IO[bytes]) -> Any:
    text = file.read(MAX_TEXT + 1)
    within_limit(len(text), MAX_TEXT)
    return json.loads(text)


def brief(error: BaseException) -> str:
    """The start of another library's complaint."""
    text = str(error).strip().partition("\n")[0].rstrip(".")[:200]
    return f"{text} is missing" if isinstance(error, KeyError) and " " not in text else text or type(error).__name__


def import_torch(purpose: str) -> Any:
    try:
        import torch
    except ImportError as error:
        raise ModelError(f"{purpose} needs PyTorch: install lipscope with its 'torch' extra.") from error
    return torch
