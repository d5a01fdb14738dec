"""Gets a lab's files to the server, or finds them there."""

from pathlib import Path

from app.cli.common.files import store_model, upload_draft
from app.cli.common.output import say
from app.client import Client
from app.errors import Invalid, NotFound
from app.lab.changes import Base, is_local
from app.lab.file import LabModel
from app.lab.git import lfs_digest
from app.schemas.checks import Draft
from app.schemas.models import ModelInfo


def latest(client: Client, name: str) -> ModelInfo | None:
    try:
        return client.model(name)
    except NotFound:
        return None


def stored(client: Client, model: LabModel) -> ModelInfo:
    """Makes the file the served version, unless it is that already."""
    before = latest(client, model.name)
    if before and _is_pointed_at(before, lfs_digest(Path(model.file)), model):
        return before
    require_content(model.file)
    after = store_model(client, model.file, model.name, model.signature, stated_format=model.format)
    if before is None or before.version != after.version:
        say(f"Stored {model.file} as {model.name}, version {after.version}.", stderr=True)
    return after


def _is_pointed_at(version: ModelInfo, lfs_digest: str | None, model: LabModel) -> bool:
    is_same_use = model.signature in (None, version.signature) and model.format in (None, version.format)
    return lfs_digest is not None and version.file_digest == lfs_digest and is_same_use


def drafted(client: Client, model: LabModel) -> Draft:
    require_content(model.file)
    return upload_draft(client, model.file, model.signature, model.name, model.format)


def require_content(location: str) -> None:
    if lfs_digest(Path(location)):
        raise Invalid(f"{location} is only a Git LFS pointer. Fetch the file: git lfs pull --include={location}")


def against_stored(client: Client, draft: Draft) -> dict[str, str]:
    """The keys of a check that name what a draft would replace, if anything."""
    return {"against": draft.name} if latest(client, draft.name) and not draft.stored_version else {}


def against_base(client: Client, draft: Draft, base: Base) -> dict[str, str]:
    """As `against_stored`, with the base's own file wherever git or the server has it."""
    before = base.models.get(draft.name)
    if before is None:
        return against_stored(client, draft)
    if not is_local(before.file):
        return {"against_draft": drafted(client, before).id}
    path = base.lab.path.parent / before.file
    with base.file(path, stated_format=before.format) as copy:
        if copy is None:
            return against_stored(client, draft)
        if not (digest := lfs_digest(copy)):
            return _naming(upload_draft(client, str(copy), before.signature, draft.name, before.format))
    for version in client.model_versions(draft.name) if latest(client, draft.name) else ():
        if _is_pointed_at(version, digest, before):
            return {"against": f"{draft.name}@{version.version}"}
    with base.file(path, smudged=True, stated_format=before.format) as copy:
        if copy is None or lfs_digest(copy):
            raise Invalid(
                f"The base's {before.file} is only a Git LFS pointer, and the server does not have it. "
                f"Run `muster bench` on that branch, or here: git lfs install && git lfs fetch origin {base.commit}"
            )
        return _naming(upload_draft(client, str(copy), before.signature, draft.name, before.format))


def _naming(other: Draft) -> dict[str, str]:
    return {"against": f"{other.name}@{other.stored_version}"} if other.stored_version else {"against_draft": other.id}
