"""Gets a task's files onto this machine, each of them once."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from app.base.file_cache import PART, FileCache
from app.base.manifest import Manifest
from app.errors import Malformed
from app.schemas.agents import Task

# From a digest and an offset.
Download = Callable[[str, int], Iterable[bytes]]


@dataclass(frozen=True)
class Downloaded:
    # By digest, what a back end is given.
    paths: Mapping[str, Path]
    # By digest, of all the files behind those.
    formats: Mapping[str, str]


@contextlib.contextmanager
def downloaded(task: Task, cache: FileCache, download: Download) -> Iterator[Downloaded]:
    """Raises OSError before it downloads a model that the disk has no room for."""
    formats = dict(task.formats_by_digest)
    if task.main is None:
        cache.make_room({task.digest: task.bytes}, formats)
    paths = {digest: cache.fetch(digest, kind, partial(download, digest), formats) for digest, kind in formats.items()}
    manifests = {digest: found for digest, path in paths.items() if (found := Manifest.in_file(path))}
    sizes = {part.digest: part.bytes for manifest in manifests.values() for part in manifest.parts}
    formats |= dict.fromkeys(sizes, PART)
    cache.make_room(sizes, formats)
    for digest, nbytes in sizes.items():
        cache.fetch(digest, PART, partial(_at_most, nbytes, partial(download, digest)), formats)
    with contextlib.ExitStack() as folders:
        for digest, manifest in manifests.items():
            paths[digest] = folders.enter_context(contextlib.closing(cache.laid_out(manifest))).path
        yield Downloaded(paths, formats)


def _at_most(nbytes: int, download: Callable[[int], Iterable[bytes]], offset: int) -> Iterator[bytes]:
    for piece in download(offset):
        if (offset := offset + len(piece)) > nbytes:
            raise Malformed("The server sent more of a part than its manifest says. Store the model again.")
        yield piece
