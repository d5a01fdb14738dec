"""The work of `muster init`."""

from collections import Counter
from collections.abc import Container, Sequence
from pathlib import Path
from urllib.parse import quote

from app.base.names import as_name, marked
from app.base.units import counted
from app.cli.common.files import check_folder_of, file_errors, name_from_url
from app.cli.common.output import connect, say, warn
from app.cli.lab.files import latest
from app.errors import Invalid, MusterError
from app.formats.table import FORMATS
from app.lab import editing
from app.lab.discovery import models_under, open_shapes
from app.lab.file import FILE_NAME, Lab, nearest_file
from app.lab.git import lfs_digest
from app.lab.proposals import propose
from app.lab.schema import SCHEMA_FILE_NAME, schema_text
from app.schemas.measurements import MeasurementKind


def write_lab(path: Path | None, proposes_budgets: bool) -> None:
    path = (path or nearest_file() or Path(FILE_NAME)).absolute()
    check_folder_of(path)
    is_new = not path.exists()
    before, newline = (editing.HEADER, "\n") if is_new else _read(path)
    text, news = _with_missing_models(before, path.parent)
    if not editing.files_by_name(text):
        suffixes = ", ".join(suffix for each in FORMATS for suffix in each.suffixes)
        raise Invalid(f"There is no model ({suffixes}) in {path.parent}, other than hidden and ignored ones.")
    lab = Lab.parse(path, text.encode())
    if proposes_budgets:
        text, proposals = _with_budgets(text, lab)
        news += proposals
        Lab.parse(path, text.encode())
    with file_errors(path):
        if text != before:
            path.write_text(text, "utf-8", newline=newline)
        if is_new and not (schema := path.with_name(SCHEMA_FILE_NAME)).exists():
            schema.write_text(schema_text() + "\n", "utf-8")
    for line in news:
        say(line)
    outcome = "Nothing to add to" if text == before else "Wrote"
    say(f"{outcome} {path.name}, which has {counted(len(lab.models), 'model')}.", "green")


def _read(path: Path) -> tuple[str, str]:
    """Its text, and how its lines end."""
    with file_errors(path):
        newline = "\r\n" if b"\r\n" in path.read_bytes() else "\n"
        try:
            return path.read_text("utf-8-sig"), newline
        except UnicodeDecodeError:
            raise Invalid(f"{path.name} is not UTF-8. Save it as that.") from None


def _with_missing_models(text: str, folder: Path) -> tuple[str, list[str]]:
    listed = editing.files_by_name(text)
    known = {(folder / file.replace("\\", "/")).resolve() for file in listed.values()}
    advice_by_file = {}
    for file in models_under(folder):
        if (folder / file).resolve() in known:
            continue
        try:
            advice_by_file[file] = _advice(folder, file)
        except MusterError as error:
            warn(f"{file} is left out. {error.detail}")
    news = []
    for file, name in _names(list(advice_by_file), listed).items():
        text = editing.with_model(text, name, file.as_posix(), advice_by_file[file])
        news += [f"Added {name}: {file.as_posix()}", *(f"  {line}" for line in advice_by_file[file])]
    return text, news


def _advice(folder: Path, file: Path) -> list[str]:
    if "\\" in file.as_posix() or not file.as_posix().isprintable():
        raise Invalid("Its path has a backslash, or a character that cannot be printed. Rename it.")
    with file_errors(file):
        if lfs_digest(folder / file):
            return ["Only a Git LFS pointer was here, so it is not known whether this model needs `shapes`."]
        needed = open_shapes(folder / file)
    if not needed:
        return []
    return ["Its time depends on open sizes. Give `inputs`, or fill these in:", editing.shapes_example(needed)]


def _names(files: Sequence[Path], taken: Container[str]) -> dict[Path, str]:
    """Each gets the first of its possible names that no other file could have."""
    possible = {file: _possible_names(file) for file in files}
    claims = Counter(name for names in possible.values() for name in set(names))
    return {
        file: next((name for name in names if claims[name] == 1 and name not in taken), marked(names[0], str(file)))
        for file, names in possible.items()
    }


def _possible_names(file: Path) -> list[str]:
    # As for a URL, a file that is only called "model" takes its folder's name.
    name = name_from_url(f"file:///{quote(file.as_posix())}")[:100]
    return [name, as_name(f"{name}-{file.suffix[1:]}"), as_name(f"{file.parent.name}-{name}")]


def _with_budgets(text: str, lab: Lab) -> tuple[str, list[str]]:
    news = []
    with connect() as client:
        labels_by_device = {device.name: device.labels for device in client.devices()}
        for name, model in lab.models.items():
            if editing.states_budgets(text, name):
                continue
            stored = latest(client, name)
            results = [
                each
                for each in (client.measurements(model=name) if stored else ())
                if stored and each.model_version == stored.version and each.kind is MeasurementKind.BENCHMARK
            ]
            proposal = propose(model, results, labels_by_device)
            if proposal is None:
                news.append(f"{name} has no results to propose budgets from. Run `muster bench` on the main branch.")
            elif proposal.budgets or proposal.overrides:
                text = editing.with_budgets(text, name, proposal)
                news.append(f"Budgets for {name}: {', '.join(proposal.budgets)}")
                news += [f"  on {', '.join(devices)}: {', '.join(own)}" for devices, own in proposal.overrides]
    return text, news
