"""Reads and writes the files that users name.

A model may be at a URL such as hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx. The server never opens one.
"""

import contextlib
import posixpath
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote, urljoin

from app.base.extras import require
from app.base.names import as_name
from app.base.units import size
from app.cli.common.output import console, say
from app.errors import Invalid, MissingExtra, TooLarge

if TYPE_CHECKING:
    from app.client import Client
    from app.client.model_sender import OnProgress
    from app.schemas.checks import Draft
    from app.schemas.models import ModelInfo

_PIECE_BYTES = 2**20
_LARGE_BYTES = 8 * 2**20
_LOGGED_BYTES = 256 * 2**20
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+._-]+://")
_WEB_SCHEMES = ("http", "https")
_MODULES_BY_SCHEME = {"hf": ["huggingface_hub"], "http": ["aiohttp"], "https": ["aiohttp"]}
_SILENCE_SECONDS = 60
# The user and the password, and the query, which is where a signed URL has its signature.
_SECRETS = re.compile(r"(?<=://)[^/\s]*@|\?[^\s'\"]*")
# Hubs call every file "model", and say in a suffix which variant it is.
_GENERIC_STEM = re.compile(r"model([._-].*)?", re.IGNORECASE)
_FIRST_SHARD = re.compile(r"-00001-of-[0-9]{5}$")
_GENERIC_FOLDER = re.compile(r"onnx|tflite|models?|v?\d*", re.IGNORECASE)
_REVISION = re.compile(r"/(resolve|raw)/[^/]+|@(refs/[^/]+/)?[^/]+")


@contextlib.contextmanager
def file_errors(path: Path) -> Iterator[None]:
    """Turns an OSError into an error message that names the file."""
    try:
        yield
    except OSError as error:
        raise Invalid(f"{path}: {error.strerror or error}.") from None


def check_folder_of(path: Path) -> None:
    """Fails early, so that the result of a run or an upload is not lost for want of a folder."""
    if not path.parent.is_dir():
        raise Invalid(f"{path} cannot be written: there is no folder {path.parent}. Create it first.")


def check_writable(path: Path) -> None:
    """Fails before long work is done. It leaves no new file, and an old one as it is."""
    existed = path.is_symlink() or path.exists()
    with file_errors(path):
        if not path.is_fifo():
            path.open("a").close()
        if not existed:
            path.unlink()


def read_bytes(path: Path) -> bytes:
    """A dash is standard input."""
    with file_errors(path):
        return sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()


def read_body(client: "Client", path: Path) -> bytes:
    """As `read_bytes`, for a file that the server is to take whole. One that is too large is not read."""
    if str(path) != "-":
        require_size(client, path, "max_body_bytes")
        return read_bytes(path)
    limit = client.limits().max_body_bytes
    if len(content := sys.stdin.buffer.read(limit + 1)) > limit:
        raise TooLarge(
            f"The input has over {limit} bytes. Check that it is the right one, or raise MUSTER_MAX_BODY_BYTES."
        )
    return content


def require_size(client: "Client", path: Path, setting: str) -> None:
    """`setting` names one of the server's limits. It is asked only about a large file."""
    with file_errors(path):
        nbytes = path.stat().st_size
    if nbytes > _LARGE_BYTES and nbytes > (limit := getattr(client.limits(), setting)):
        raise TooLarge(
            f"{path} has {nbytes} bytes, and the server takes {limit}. "
            f"Check that it is the right file, or raise MUSTER_{setting.upper()}."
        )


def parse_pairs(values: Iterable[str] | None, flag: str, example: str) -> dict[str, str]:
    """Parses the values of a repeated NAME=VALUE flag."""
    found = {}
    for value in values or ():
        key, sign, rest = value.rpartition("=")
        if not sign or not key:
            raise Invalid(f"{flag} takes NAME=VALUE, as in {flag} {example}; not '{value}'.")
        found[key.strip()] = rest.strip()
    return found


def default_name(location: str) -> str:
    return (
        name_from_url(location) if is_url(location) else as_name(_FIRST_SHARD.sub("", Path(location).stem)) or "model"
    )


def store_model(
    client: "Client",
    location: str,
    name: str | None = None,
    signature: str | None = None,
    only_if_new: bool = False,
    stated_format: str | None = None,
) -> "ModelInfo":
    """From a path or a URL."""
    with _as_local_file(location, stated_format) as path, _progress_bar() as show:
        return client.add_model(name or default_name(location), path, signature, only_if_new, stated_format, show)


def upload_draft(
    client: "Client",
    location: str,
    signature: str | None = None,
    name: str | None = None,
    stated_format: str | None = None,
) -> "Draft":
    """From a path or a URL. It makes no version."""
    with _as_local_file(location, stated_format) as path, _progress_bar() as show:
        return client.add_draft(path, name or default_name(location), signature, stated_format, show)


def _as_local_file(location: str, stated_format: str | None) -> contextlib.AbstractContextManager[Path]:
    return downloaded(location, stated_format) if is_url(location) else contextlib.nullcontext(Path(location))


@contextlib.contextmanager
def _progress_bar() -> Iterator["OnProgress"]:
    """It appears only for a large model. A log gets a line for each tenth instead."""
    from rich.progress import DownloadColumn, Progress, TransferSpeedColumn

    stderr = console(stderr=True)
    columns = *Progress.get_default_columns(), DownloadColumn(binary_units=True), TransferSpeedColumn()
    bar = Progress(*columns, console=stderr, transient=True)
    task = bar.add_task("")
    shown = "", 0

    def show(action: str, done: int, total: int) -> None:
        nonlocal shown
        tenths = 10 * done // total
        if stderr.is_terminal and total >= _LARGE_BYTES:
            if action != shown[0]:
                bar.reset(task, description=action, total=total)
                running.enter_context(bar)
            bar.update(task, completed=done)
        elif total >= _LOGGED_BYTES and (action, tenths) != shown:
            say(f"{action}: {10 * tenths}% of {size(total)}", stderr=True)
        shown = action, tenths

    with contextlib.ExitStack() as running:
        yield show


@contextlib.contextmanager
def uploaded_pieces(path: Path) -> Iterator[Iterable[bytes]]:
    """A large file shows its progress."""
    from rich.progress import Progress

    with file_errors(path):
        quiet = path.stat().st_size < _LARGE_BYTES
        with (
            Progress(console=console(stderr=True), transient=True, disable=quiet) as progress,
            progress.open(path, "rb", description="Uploading") as file,
        ):
            yield iter(lambda: file.read(_PIECE_BYTES), b"")


def is_url(location: str) -> bool:
    return _SCHEME.match(location) is not None


def name_from_url(url: str) -> str:
    """The file's name or, where that is only "model", that of the nearest folder which says more."""
    # In a chain such as zip://a.onnx::https://host/b.zip, the first link names the file.
    path = PurePosixPath(unquote(_without_secrets(url.partition("::")[0]).partition("://")[2]))
    generic = _GENERIC_STEM.fullmatch(path.stem)
    if generic:
        folders = _REVISION.sub("", str(path.parent)).split("/")
        for folder in reversed(folders):
            if as_name(folder) and not _GENERIC_FOLDER.fullmatch(folder):
                return as_name(folder + (generic[1] or ""))
    return as_name(_FIRST_SHARD.sub("", path.stem)) or "model"


@contextlib.contextmanager
def downloaded(url: str, stated_format: str | None = None) -> Iterator[Path]:
    """A copy in a temporary folder, with the model's other files beside it."""
    from app.formats.local import companions

    with _url_errors(_without_secrets(url)):
        filesystem, remote = _filesystem_of(url)
    with tempfile.TemporaryDirectory(prefix="muster-") as folder:
        local = Path(folder) / _file_name(url)
        with _url_errors(_without_secrets(url)):
            _fetch(filesystem, remote, local)
        for relative in companions(local, stated_format):
            with _url_errors(f"{relative}, a file of {_without_secrets(url)},"):
                _fetch(filesystem, _beside(remote, relative), local.parent / relative)
        yield local


def _file_name(url: str) -> str:
    """Some formats name their other files after it."""
    from app.base.manifest import checked_path

    with contextlib.suppress(ValueError):
        return checked_path(unquote(_without_secrets(url.partition("::")[0])).rpartition("/")[2])
    return "model"


def _filesystem_of(url: str) -> tuple[Any, str]:
    scheme, separator, rest = url.partition("://")
    scheme = scheme.lower()
    require("hub", "fsspec", *_MODULES_BY_SCHEME.get(scheme, ()))
    import fsspec

    options = _web_options() if scheme in _WEB_SCHEMES else {}
    try:
        return fsspec.url_to_fs(scheme + separator + rest, **options)
    except ImportError as error:  # fsspec names the package, as in "Install s3fs to access S3".
        raise MissingExtra(f"{scheme}:// needs another package. {error}") from None


def _web_options() -> dict[str, Any]:
    import aiohttp

    # By default aiohttp ends any download after five minutes, and ignores HTTPS_PROXY.
    timeout = aiohttp.ClientTimeout(sock_connect=_SILENCE_SECONDS, sock_read=_SILENCE_SECONDS)
    return {"client_kwargs": {"timeout": timeout, "trust_env": True}}


def _beside(remote: str, relative: str) -> str:
    if remote.partition("://")[0] in _WEB_SCHEMES:
        return urljoin(remote, quote(relative))
    return posixpath.join(posixpath.dirname(remote), relative)


def _fetch(filesystem: Any, remote: str, local: Path) -> None:
    from fsspec.callbacks import Callback
    from rich.progress import Progress

    local.parent.mkdir(parents=True, exist_ok=True)
    stderr = console(stderr=True)
    with Progress(console=stderr, transient=True, disable=not stderr.is_terminal) as progress:
        task = progress.add_task("Downloading", total=None)
        callback = Callback(hooks={"bar": lambda size, done: progress.update(task, total=size, completed=done)})
        filesystem.get_file(remote, str(local), callback=callback)
    if not local.is_file():
        raise IsADirectoryError


@contextlib.contextmanager
def _url_errors(subject: str) -> Iterator[None]:
    try:
        yield
    except MissingExtra:
        raise
    except FileNotFoundError:
        raise Invalid(f"{subject} was not found. Check its spelling and, if it is private, your sign-in.") from None
    except IsADirectoryError:
        raise Invalid(f"{subject} is a folder. Name the model's file in it.") from None
    except Exception as error:  # Each filesystem raises its own library's errors.
        cause = _without_secrets(str(error)) or type(error).__name__
        raise Invalid(f"{subject} cannot be fetched: {cause}") from None


def _without_secrets(text: str) -> str:
    return _SECRETS.sub("", text)
