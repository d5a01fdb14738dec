"""A model's parts as one tar file, which is made as it is sent."""

import tarfile
from collections.abc import Iterator, Sequence

from app.base.manifest import Part
from app.store.files import Download, Files


def tar_of(parts: Sequence[Part], files: Files) -> Download:
    headers = [_header(part) for part in parts]
    ending = bytes(2 * tarfile.BLOCKSIZE)

    def pieces() -> Iterator[bytes]:
        for header, part in zip(headers, parts, strict=True):
            yield header
            yield from files.download(part.digest).pieces
            yield _padding(part)
        yield ending

    total = sum(map(len, headers)) + sum(part.bytes + len(_padding(part)) for part in parts) + len(ending)
    return Download(pieces(), total, media_type="application/x-tar")


def _header(part: Part) -> bytes:
    member = tarfile.TarInfo(part.path)
    member.size = part.bytes
    return member.tobuf(tarfile.PAX_FORMAT, "utf-8")


def _padding(part: Part) -> bytes:
    return bytes(-part.bytes % tarfile.BLOCKSIZE)
