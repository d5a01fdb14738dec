"""How a model gets here: as one body, or as files that are uploaded by digest and then named in a manifest."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from app.base.manifest import MAX_MANIFEST_BYTES, Manifest, Part
from app.base.text import parse_json
from app.base.units import size
from app.errors import Conflict, Invalid, TooLarge
from app.formats import table as formats
from app.schemas.models import MissingFile, MissingFiles
from app.schemas.tokens import TokenInfo
from app.services.access.rights import Right, require
from app.store import parts
from app.store.database import Connection, Database
from app.store.files import Files, StagedFile, StoredFile


@dataclass(frozen=True)
class Sent:
    """A request's body, and what the request says of it."""

    body: StagedFile
    is_manifest: bool = False
    format: str | None = None
    signature: str | None = None


@dataclass(frozen=True)
class Arrival:
    """The file whose digest is the model's: its own, or its manifest."""

    file: StagedFile | StoredFile
    # All that were uploaded for it, or claimed.
    digests: Sequence[str] = ()
    # One of those replaced a damaged file.
    is_repair: bool = False

    def record(self, connection: Connection) -> None:
        """Call it in the transaction that stores the model or the draft."""
        if self.digests:
            parts.forget_uploads(connection, self.digests)
            if self.file.digest not in self.digests:
                parts.add(connection, self.file.digest, self.digests)


@dataclass(eq=False)
class Arrivals:
    _database: Database
    _files: Files
    _max_model_bytes: int

    def missing(self, actor: TokenInfo, manifest: Manifest) -> MissingFiles:
        """Refuses a model that is too large before any of it is sent."""
        require(actor, Right.STORE_MODELS)
        absent = self._absent(manifest)
        missing = [MissingFile(digest=x.digest, received=self._files.received_bytes(x.digest)) for x in absent]
        self._require_room(sum(x.bytes for x in absent) - sum(x.received for x in missing))
        return MissingFiles(missing=missing)

    @contextlib.contextmanager
    def receiving(self, actor: TokenInfo, digest: str, offset: int, total: int) -> Iterator[Callable[[bytes], object]]:
        """Yields what writes the next piece. Call `finish` inside the block."""
        require(actor, Right.STORE_MODELS)
        self._require_size(total)
        if offset > total:
            raise Invalid("'offset' lies beyond 'bytes', which is the size of the whole file.")
        self._require_room(total - self._files.received_bytes(digest))
        with self._files.resuming(digest, offset) as write:
            yield write

    def finish(self, digest: str, total: int) -> MissingFiles:
        """Stores the file if all of it is here."""
        if (received := self._files.received_bytes(digest)) < total:
            return MissingFiles(missing=[MissingFile(digest=digest, received=received)])
        is_repair = bool(self._database.fetch(parts.of_models, [digest])) and not self._files.is_intact(digest)
        self._files.keep_received(digest)
        with self._database.write() as connection:
            parts.note_upload(connection, digest, is_repair)
        return MissingFiles(missing=[])

    @contextlib.contextmanager
    def opened(self, sent: Sent) -> Iterator[Arrival]:
        if sent.is_manifest:
            manifest = self._manifest_in(sent)
        elif formats.is_foreign(sent.format):
            main = Part(path=f"model.{sent.format}", digest=sent.body.digest, bytes=len(sent.body.view()))
            manifest = Manifest(format=sent.format, main=main.path, parts=[main])
        else:
            formats.identify(sent.body.view(), sent.format)
            yield Arrival(sent.body)
            return
        if not manifest.total_bytes:
            raise Invalid("The model is empty. Export or copy it again.")
        digests = [part.digest for part in manifest.parts]
        is_repair = any(self._database.fetch(parts.uploaded, digests).values())
        if not sent.is_manifest:
            is_repair = not self._files.is_intact(sent.body.digest)
            self._files.keep(sent.body)
        if not formats.is_foreign(manifest.format):
            manifest = self._with_format(manifest)
            if len(digests) == 1:
                yield Arrival(StoredFile(self._files, digests[0]), digests, is_repair)
                return
        with self._files.stage() as staged:
            staged.write(manifest.encode())
            yield Arrival(staged, digests, is_repair)

    def _manifest_in(self, sent: Sent) -> Manifest:
        content = sent.body.view()
        if len(content) > MAX_MANIFEST_BYTES:
            raise TooLarge(f"A manifest has at most {MAX_MANIFEST_BYTES} bytes. To send a model's file, leave it out.")
        manifest = Manifest.parse(parse_json(bytes(content)))
        if absent := self._absent(manifest):
            raise Conflict(f"The part '{absent[0].path}' is not here. Send it to PUT /v1/uploads/{absent[0].digest}.")
        return manifest.model_copy(update={"format": sent.format or manifest.format})

    def _with_format(self, manifest: Manifest) -> Manifest:
        if manifest.main_part is None:
            raise Invalid("Muster reads no folder. Name the model's file as 'main', or give a 'format' of your own.")
        content = self._files.view(manifest.main_part.digest)
        found = formats.identify(content, manifest.format, manifest.main, [part.path for part in manifest.parts])
        return manifest.model_copy(update={"format": found.name})

    def _absent(self, manifest: Manifest) -> list[Part]:
        """Only a model's file can be claimed by its digest. Otherwise a data set could be read back as a part."""
        self._require_size(manifest.total_bytes)
        by_digest = {part.digest: part for part in manifest.parts}
        with self._database.read() as connection:
            claimable = {*parts.of_models(connection, [*by_digest]), *parts.uploaded(connection, [*by_digest])}
        here = {digest for digest in claimable if self._files.is_intact(digest)}
        for part in (by_digest[digest] for digest in here):
            if (actual := self._files.size(part.digest)) != part.bytes:
                raise Invalid(f"The part '{part.path}' has {actual} bytes, and the manifest says {part.bytes}.")
        return [part for digest, part in by_digest.items() if digest not in here]

    def _require_size(self, nbytes: int) -> None:
        if nbytes > self._max_model_bytes:
            raise TooLarge(
                f"The model has {nbytes} bytes, and the server takes {self._max_model_bytes}. "
                "Check that it is the right one, or raise MUSTER_MAX_MODEL_BYTES."
            )

    def _require_room(self, nbytes: int) -> None:
        if nbytes > (free := self._files.free_bytes()):
            raise TooLarge(f"The model needs {size(nbytes)}, and the server's disk has {size(free)} free.")
