"""A manifest stands for a model that is not one file of a known format. It is a small file, which lists the parts.

Its digest is the model's. No name in one can lead out of the model's folder, whoever wrote it.
"""

import json
import re
import unicodedata
from pathlib import Path, PurePosixPath
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from app.base.documents import Count, Document
from app.base.text import parse_json

FORMAT_PATTERN = r"^[a-z0-9]{1,16}$"
# Files are named after these two.
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
FileFormat = Annotated[str, Field(pattern=FORMAT_PATTERN)]
MAX_PARTS = 4096
MAX_MANIFEST_BYTES = 8 * 2**20
# A model is laid out as a folder of this name, with the manifest beside that folder.
PARTS_FOLDER = "muster-parts"
MANIFEST_FILE = "manifest"

_MAGIC = b"Muster manifest 1\n"
_MAX_NAME_BYTES = 255
_MAX_PATH_BYTES = 1024
# Colons stay, as PyTorch names weights like "onnx::MatMul_7".
_ODD_NAME = re.compile(r'[\\*?"<>|]|^[a-z]:|[. ]$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)', re.IGNORECASE)


def checked_path(path: str) -> str:
    """Raises ValueError unless it means one place inside the folder, on every system."""
    names = path.split("/")
    if path.startswith("/") or ".." in names:
        raise ValueError(f"{path[:200]!r} is not inside the model's folder")
    if not (path.isprintable() and all(names)) or any(map(_ODD_NAME.search, names)):
        raise ValueError(f"{path[:200]!r} is a name that not every system can hold. Rename it")
    if len(path.encode()) > _MAX_PATH_BYTES or any(len(name.encode()) > _MAX_NAME_BYTES for name in names):
        raise ValueError(f"{path[:200]!r} is too long a name. Rename it")
    return path


InnerPath = Annotated[str, AfterValidator(checked_path)]


class Part(Document):
    path: InnerPath = Field(description="Relative to the model's folder, with forward slashes")
    digest: Digest = Field(description="Its SHA-256")
    bytes: Count


class Manifest(Document):
    format: FileFormat | None = Field(None, description="Only for one that Muster does not recognise by itself")
    main: InnerPath = Field(description="The name of the file or folder that a runtime is given")
    parts: list[Part] = Field(min_length=1, max_length=MAX_PARTS)

    @model_validator(mode="after")
    def _can_be_laid_out(self) -> Self:
        files = [part.path for part in self.parts]
        folders = {str(folder) for path in files for folder in PurePosixPath(path).parents[:-1]}
        taken: dict[str, str] = {}
        for path in (*files, *sorted(folders)):
            key = unicodedata.normalize("NFD", path).casefold()
            if key in taken:
                raise ValueError(f"{taken[key]!r} and {path!r} would be the same file on some systems. Rename one")
            taken[key] = path
        if "/" in self.main or self.main not in taken.values():
            raise ValueError("'main' must name a file or a folder at the top of the parts")
        if len({(part.digest, part.bytes) for part in self.parts}) > len({part.digest for part in self.parts}):
            raise ValueError("Parts with the same digest must have the same size")
        return self

    @property
    def total_bytes(self) -> int:
        return sum(part.bytes for part in self.parts)

    @property
    def main_part(self) -> Part | None:
        """None for a folder."""
        return next((part for part in self.parts if part.path == self.main), None)

    def encode(self) -> bytes:
        """The same model always gives the same bytes."""
        in_order = self.model_copy(update={"parts": sorted(self.parts, key=lambda part: part.path)})
        return _MAGIC + json.dumps(in_order.to_json(), sort_keys=True, separators=(",", ":")).encode()

    @classmethod
    def decode(cls, content: bytes | memoryview) -> Self | None:
        """None for a model's own file."""
        if content[: len(_MAGIC)] != _MAGIC:
            return None
        return cls.parse(parse_json(bytes(content[len(_MAGIC) : MAX_MANIFEST_BYTES])))

    @classmethod
    def in_file(cls, path: Path) -> Self | None:
        with path.open("rb") as file:
            start = file.read(len(_MAGIC))
            return cls.decode(start + file.read(MAX_MANIFEST_BYTES)) if start == _MAGIC else None

    @classmethod
    def around(cls, path: Path) -> Self | None:
        """That of the model which a back end was given this path for. None if it is a file on its own."""
        return cls.in_file(path.parent.with_name(MANIFEST_FILE)) if path.parent.name == PARTS_FOLDER else None


def model_bytes(path: Path) -> int:
    """The size of the model at a back end's path, with all its parts."""
    manifest = Manifest.around(path)
    return manifest.total_bytes if manifest else path.stat().st_size
