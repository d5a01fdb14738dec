"""Sends a model's files: a small one whole, and a large one in parts that resume after a cut."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeGuard

from app.base.manifest import Manifest
from app.base.transfers import read_pieces
from app.client.connection import OUTAGE_SECONDS, Connection, camel, segment
from app.errors import Conflict, Invalid, NotFound, RateLimited, TooLarge, Unavailable, Unreachable
from app.schemas.common import Limits
from app.schemas.models import MissingFiles, ModelInfo

# A file's bytes, whole or in pieces; the path of a file or a folder; or a manifest of files that the server has.
ModelContent = bytes | Iterable[bytes] | str | os.PathLike[str] | Manifest
# It is told "Reading" or "Uploading", and how many of how many bytes are done.
OnProgress = Callable[[str, int, int], None]


def _is_path(content: ModelContent) -> TypeGuard[str | os.PathLike[str]]:
    """Text is a JSON graph if it starts as one."""
    return isinstance(content, os.PathLike) or (isinstance(content, str) and not content.lstrip().startswith("{"))


class ModelSender(Connection):
    def _model_body(
        self, content: ModelContent, name: str | None, stated_format: str | None, on_progress: OnProgress
    ) -> tuple[Any, dict[str, Any]]:
        """With the keys of the query that say what it is."""
        if _is_path(content):
            path = Path(content)
            try:
                content = self._send_files(path, name, stated_format, on_progress)
            except OSError as error:
                raise Invalid(f"{error.filename or path}: {error.strerror or error}.") from None
        if isinstance(content, Manifest):
            return content.model_dump_json().encode(), {"manifest": True}
        return content.encode() if isinstance(content, str) else content, camel({"format": stated_format})

    def _send_files(
        self, path: Path, name: str | None, stated_format: str | None, on_progress: OnProgress
    ) -> bytes | Iterable[bytes] | Manifest:
        """Returns what is left to send: a small model itself, or the manifest."""
        from app.formats.sending import LocalModel  # It imports onnx, which takes a while.

        if not (path.is_file() or path.is_dir()):
            return read_pieces(path.open("rb"))
        model = LocalModel.at(path, stated_format)
        if (body := model.as_one_body()) is not None:
            return body
        limit = self._call(Limits, "GET", "/v1/limits").max_model_bytes
        if (total := model.total_bytes) > limit:
            raise TooLarge(
                f"{path} has {total} bytes, and the server takes {limit}. "
                "Check that it is the right file, or raise MUSTER_MAX_MODEL_BYTES."
            )
        with contextlib.suppress(NotFound):
            has_parts = len(model.files) > 1
            stored = self._call(ModelInfo, "GET", f"/v1/models/{segment(name)}") if name and has_parts else None
            if stored and not stored.parts and (body := model.gathered_as(stored.digest, stored.bytes)):
                return body
        manifest = model.manifest(lambda done: on_progress("Reading", done, total))
        self._upload_parts(manifest, model.files, on_progress)
        return manifest

    def _upload_parts(self, manifest: Manifest, files: Mapping[str, Path], on_progress: OnProgress) -> None:
        """Sends what the server lacks. After a cut it goes on from there, for as long as that gets it further."""
        by_digest = {part.digest: part for part in manifest.parts}
        total = sum(part.bytes for part in by_digest.values())
        done, furthest, deadline = 0, -1, 0.0

        def counted(path: Path, offset: int) -> Iterator[bytes]:
            nonlocal done
            with path.open("rb") as file:
                file.seek(offset)
                for piece in read_pieces(file):
                    yield piece
                    on_progress("Uploading", done := done + len(piece), total)

        while True:
            try:
                missing = self._call(MissingFiles, "POST", "/v1/uploads", json=manifest.to_json()).missing
                done = total - sum(by_digest[each.digest].bytes - each.received for each in missing)
                if done > furthest:
                    furthest, deadline = done, time.monotonic() + OUTAGE_SECONDS
                for each in missing:
                    part = by_digest[each.digest]
                    offset = each.received if each.received <= part.bytes else 0
                    self.request(
                        "PUT",
                        f"/v1/uploads/{part.digest}",
                        params={"bytes": part.bytes, "offset": offset},
                        content=counted(files[part.path], offset),
                    )
                return
            except (Unreachable, Unavailable, RateLimited, Conflict):
                if time.monotonic() > deadline or not self.retry_pauses:
                    raise
                time.sleep(self.retry_pauses[-1])
