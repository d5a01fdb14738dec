"""`muster ci`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.common.files import file_errors
from app.cli.common.output import warn
from app.cli.gates.common import FailOnFlag, ReportPaths, clear_reports, conclude, write_reports
from app.errors import MusterError, Unreachable

if TYPE_CHECKING:
    from app.lab.ci_jobs import CiJob
    from app.reports.report import Report

_COMMENT_TOKEN = "MUSTER_COMMENT_TOKEN"


def ci(
    lab: Annotated[Path | None, typer.Option(help="The lab's file. [default: the nearest muster.toml]")] = None,
    fail_on: FailOnFlag = None,
    report: ReportPaths = None,
) -> None:
    """In a GitHub or GitLab job: check a pull request and comment on it, or bench the main branch."""
    from app.lab.ci_jobs import CiJob

    job = CiJob.here()
    clear_reports(report, ())
    try:
        found, is_check = _measure(job, lab)
    except Exception as error:
        # Otherwise the comment would go on showing an earlier commit's pass.
        _publish(job, lab, _of_error(error))
        write_reports(_of_error(error), report)
        raise
    _publish(job, lab, found)
    conclude(found, report, as_json=False, is_gate=is_check or fail_on is not None)


def _measure(job: "CiJob", path: Path | None) -> tuple["Report", bool]:
    """The report, and whether it is a check's."""
    from app.cli.lab.gates import LabJob

    work = LabJob.of(path, commit=None, branch=None)
    work = replace(work, lab=replace(work.lab, main=work.lab.main or job.default_branch))
    # A tag has no branch.
    if job.base is None and work.checkout.branch and work.is_on_main():
        return work.bench(pin=False), False
    return work.check(job.fetch_base(work.repository) if work.repository else job.base), True


def _of_error(error: Exception) -> "Report":
    from app.reports.report import Item, Report

    # A comment is read by more people than the server's address is meant for, and no secret is masked there.
    if isinstance(error, Unreachable):
        reasons = ["The server does not answer. Check MUSTER_URL, and that the runner can reach it."]
    elif isinstance(error, MusterError):
        reasons = [f"{x.pointer}: {x.detail}" for x in error.faults] if len(error.faults) > 1 else [error.detail]
    else:
        reasons = ["Muster itself failed. The job's log says where."]
    item = Item("muster", "start", failures=reasons, is_broken=True, remarks=reasons)
    return Report("Muster could not finish, so nothing has passed.", [item], {"passed": False, "errors": reasons})


def _publish(job: "CiJob", lab: Path | None, report: "Report") -> None:
    """A failure here is only a warning, so that the job's status stays the check's."""
    from app.lab.file import FILE_NAME
    from app.reports.formats import as_markdown

    markdown = f"{as_markdown(report)}\nMuster, at {job.commit[:12]}: [the job]({job.url})\n"
    token = os.environ.get(_COMMENT_TOKEN)
    if job.thread and not token:
        warn(f"No comment is written, as {_COMMENT_TOKEN} is not set.")
    try:
        if job.summary:
            with file_errors(job.summary), job.summary.open("a", encoding="utf-8") as summary:
                summary.write(markdown)
        if job.thread and token:
            # A pull request that never touched a model needs no comment.
            job.thread.keep(token, str(lab or FILE_NAME), markdown, only_edits=not report.items)
    except MusterError as error:
        warn(f"The report was not published. {error.detail}")
