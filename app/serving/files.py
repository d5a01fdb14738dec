"""A worker's side of getting a model's files. It asks for one piece at a time, so neither side holds a whole file."""

import contextlib
from pathlib import Path

from app.base.file_cache import PART, FileCache, PrivateFile
from app.errors import TooLarge
from app.serving.messages import ModelFile, Position


def own_copy(file: ModelFile, cache: FileCache, scratch: Path | None) -> PrivateFile | Position:
    """Takes the piece that came with the call. Returns the model, or else where the next piece must start."""
    formats = {file.digest: file.format} | dict.fromkeys(file.part_sizes, PART)
    try:
        if file.content is None:
            cache.make_room(file.part_sizes or {file.digest: file.nbytes}, formats)
        else:
            digest, offset = file.position or Position(file.digest, 0)
            cache.receive(digest, formats[digest], offset, file.content.data, file.is_last, formats)
        if all(cache.has(*each) for each in formats.items()):
            # A damaged file is removed as it is found, and then asked for.
            with contextlib.suppress(FileNotFoundError):
                return cache.private_copy(file.digest, file.format, scratch)
    except OSError as error:
        raise TooLarge(f"The worker cannot keep the model: {error.strerror}.") from None
    missing = next((digest for digest, kind in formats.items() if not cache.has(digest, kind)), file.digest)
    return Position(missing, cache.received_bytes(missing))
