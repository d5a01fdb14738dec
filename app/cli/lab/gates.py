"""`muster bench` and `muster check` for a whole lab."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from app.cli.common.output import connect, say
from app.cli.gates.common import follow, pin_first_good
from app.cli.lab import files
from app.cli.lab.requests import Requests
from app.client import Client
from app.errors import Invalid, MusterError
from app.lab.changes import Base, input_files, is_local, model_files
from app.lab.file import Choosing, Lab, LabModel, Terms
from app.lab.git import Repository, checkout_of, is_pull_request
from app.reports.labs import of_lab_benchmarks, of_lab_checks
from app.reports.report import Report
from app.schemas.measurements import Checkout

# The server words its advice for the command line.
_SHAPE_FLAG = re.compile(r"--shape (\S+)=((?:\w+,)*\w+)")


@dataclass(frozen=True)
class LabJob:
    lab: Lab
    repository: Repository | None
    checkout: Checkout
    choosing: Choosing
    terms: Terms

    @classmethod
    def of(cls, path: Path | None, commit: str | None, branch: str | None, **flags: Any) -> "LabJob":
        """`flags` replace keys of the file."""
        lab = Lab.find(path)
        repository = Repository.around(lab.path.parent)
        given = {key: value for key, value in flags.items() if value is not None and value != []}
        choosing = Choosing.parse({key: given.pop(key) for key in Choosing.model_fields if key in given})
        return cls(lab, repository, checkout_of(repository, commit, branch), choosing, Terms.parse(given))

    def bench(self, pin: bool) -> Report:
        if not self.is_on_main():
            say(f"{self.checkout.branch} is not the main branch, so it is only checked.", stderr=True)
            return self.check(None)
        self._require_committed()
        with self._session() as (client, requests, started):
            for model in self.lab.models.values():
                with _naming(model):
                    file = files.stored(client, model)
                    for keys in requests.of(model, file, is_check=False):
                        started.append(client.start_benchmark([f"{file.name}@{file.version}"], **keys).id)
            benchmarks = follow(client, *map(client.benchmark, started))
            if pin:
                pin_first_good(client, (each for benchmark in benchmarks for each in benchmark.measurements))
        return of_lab_benchmarks(benchmarks)

    def check(self, ref: str | None) -> Report:
        base = self._base(ref) if ref else None
        unchanged = []
        with self._session() as (client, requests, started):
            for model in self.lab.models.values():
                with _naming(model):
                    has_same_file = base is not None and base.has_same_file(model)
                    has_same_terms = base is not None and base.has_same_terms(model)
                    if has_same_file and has_same_terms:
                        unchanged.append(model.name)
                        continue
                    draft = files.drafted(client, model)
                    if base is None:
                        against = files.against_stored(client, draft)
                    else:
                        against = {} if has_same_file else files.against_base(client, draft, base)
                    # Of a file that git does not hold, only the server can tell that it is as before.
                    if has_same_terms and not against and draft.stored_version:
                        unchanged.append(model.name)
                        continue
                    for keys in requests.of(model, draft, is_check=True):
                        started.append(client.start_check(draft.id, None, **keys | against).id)
            follow(client, *map(client.benchmark, started))
            return of_lab_checks(list(map(client.check, started)), unchanged, ref)

    @contextlib.contextmanager
    def _session(self) -> Iterator[tuple[Client, Requests, list[str]]]:
        """What was started is cancelled if the rest cannot be, so that it does not hold up the devices."""
        started: list[str] = []
        with connect() as client, contextlib.chdir(self.lab.path.parent):
            try:
                yield client, Requests(client, self.checkout, self.choosing, self.terms), started
            except BaseException:
                with contextlib.suppress(MusterError):
                    for benchmark_id in started:
                        client.cancel_benchmark(benchmark_id)
                raise

    def _base(self, ref: str) -> Base:
        if self.repository is None:
            raise Invalid(f"--base needs git, and {self.lab.path.parent} is in no repository. Leave it out.")
        return Base(self.lab, self.repository, self.repository.base(ref))

    def is_on_main(self) -> bool:
        if is_pull_request():
            return False
        if self.checkout.branch is None and self.repository:
            raise Invalid("The head is detached, so nothing tells whether this is the main branch. Give --branch NAME.")
        usual = self.repository.main_branches() if self.repository else ["main", "master"]
        return self.checkout.branch in (None, *([self.lab.main] if self.lab.main else usual))

    def _require_committed(self) -> None:
        """Otherwise the history would blame a commit for a file that it never held."""
        if self.repository is None or self.repository.commit_of("HEAD") is None:
            return
        edited = self.repository.changed_since("HEAD")
        for model in self.lab.models.values():
            for path in (*model_files(self.lab, model), *input_files(self.lab, model)):
                if path.resolve() in edited and path.exists():
                    raise Invalid(f"{path.name} has uncommitted changes. Commit them, or try `muster check`.")


@contextlib.contextmanager
def _naming(model: LabModel) -> Iterator[None]:
    """Says which of the file's entries an error is about."""
    try:
        if is_local(model.file) and not Path(model.file).exists():
            raise Invalid(f"There is no file {model.file}. Paths are relative to the folder {Path.cwd()}.")
        yield
    except MusterError as error:
        detail = _SHAPE_FLAG.sub(r'shapes = { "\1" = [\2] }', error.detail.removeprefix(f"{model.name}: "))
        raise type(error)(f"{model.name}: {detail}", error.faults, **error.extra) from None


def refuse_flags(flags: Mapping[str, object]) -> None:
    for flag, value in flags.items():
        if value is not None and value is not False and value != []:
            raise Invalid(f"{flag} goes with a model that you name. For the whole lab, muster.toml decides.")
