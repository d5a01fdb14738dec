"""Keeps an ONNX file from reading any file but the parts of its own model."""

from pathlib import Path

from app.base.manifest import Manifest
from app.base.transfers import ALWAYS_HASHED_BYTES, mapped

# A file that names another holds one of these words: the key of external data, or a precompiled node's operator.
_TELLTALES = (b"location", b"EPContext")


def require_self_contained(path: Path) -> None:
    is_large = path.stat().st_size > ALWAYS_HASHED_BYTES
    content = b"" if is_large else path.read_bytes()
    # Searching a large file would read all its weights, and parsing it passes over them.
    if is_large or any(word in content for word in _TELLTALES):
        # Importing onnx takes longer than loading most models, and would count as their load time.
        from app.backends.onnx_nodes import refuse_other_files

        manifest = Manifest.around(path)
        refuse_other_files(content or mapped(path), {part.path for part in manifest.parts} if manifest else ())
