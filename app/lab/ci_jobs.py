"""What GitHub's and GitLab's variables say of the job that is running."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from app.errors import Invalid
from app.lab.comments import Thread
from app.lab.git import Repository


@dataclass(frozen=True)
class CiJob:
    url: str
    # What a reader knows the change by, which is not the commit that merges it for a trial.
    commit: str
    default_branch: str | None
    # Of a pull request, or of a merge queue's entry.
    base: str | None = None
    # The commit that the service made to try the pull request out. Its first parent is a newer base than `base`.
    trial_merge: str | None = None
    # The job starts with this commit, which has nothing of the pull request.
    target_alone: str | None = None
    thread: Thread | None = None
    summary: Path | None = None

    @classmethod
    def here(cls) -> "CiJob":
        try:
            if os.environ.get("GITHUB_ACTIONS"):
                return _on_github()
            if os.environ.get("GITLAB_CI"):
                return _on_gitlab()
        except KeyError as missing:
            raise Invalid(f"This job has no {missing}, which its CI service should have set.") from None
        raise Invalid("This is no job of GitHub Actions or GitLab CI. Use `muster check --base REF` or `muster bench`.")

    def fetch_base(self, repository: Repository) -> str | None:
        """The commit to compare with. A shallow clone gets that one commit, and no history."""
        if self.base is None:
            return None
        head = repository.commit_of("HEAD")
        if head == self.target_alone:
            raise Invalid("This checkout has nothing of the pull request. Run on the event `pull_request`.")
        base = _first_parent(repository) if head == self.trial_merge else self.base
        if repository.commit_of(base) is None:
            fetched = repository.run("fetch", "--quiet", "--no-tags", "--depth=1", "--end-of-options", "origin", base)
            if fetched.returncode:
                # What git says is left out, since it may hold the remote's password.
                raise Invalid(
                    f"git cannot fetch the base, {base}. "
                    "Let the checkout keep its credentials, or have it fetch all history."
                )
        return repository.ask("rev-parse", "--short", "--verify", "--end-of-options", base)


def _first_parent(repository: Repository) -> str:
    """From the commit's own text, since a shallow clone has no HEAD^."""
    lines = (repository.ask("cat-file", "commit", "HEAD") or "").splitlines()
    return next(line.removeprefix("parent ") for line in lines if line.startswith("parent "))


def _on_github() -> CiJob:
    env = os.environ
    event = json.loads(Path(env["GITHUB_EVENT_PATH"]).read_bytes())
    name, commit, project = env["GITHUB_EVENT_NAME"], env["GITHUB_SHA"], env["GITHUB_REPOSITORY"]
    pull = event.get("pull_request")
    return CiJob(
        url=f"{env['GITHUB_SERVER_URL']}/{project}/actions/runs/{env['GITHUB_RUN_ID']}",
        commit=pull["head"]["sha"] if pull else commit,
        default_branch=event.get("repository", {}).get("default_branch"),
        base=pull["base"]["sha"] if pull else event.get("merge_group", {}).get("base_sha"),
        trial_merge=commit if name == "pull_request" else None,
        target_alone=commit if name == "pull_request_target" else None,
        thread=pull and Thread.on_github(env["GITHUB_API_URL"], env["GITHUB_GRAPHQL_URL"], project, pull["number"]),
        summary=Path(env["GITHUB_STEP_SUMMARY"]),
    )


def _on_gitlab() -> CiJob:
    env = os.environ
    number = env.get("CI_MERGE_REQUEST_IID")
    # The two branches' commits are set only where the pipeline runs on their merged result.
    return CiJob(
        url=env["CI_JOB_URL"],
        commit=env.get("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA") or env["CI_COMMIT_SHA"],
        default_branch=env["CI_DEFAULT_BRANCH"],
        base=env.get("CI_MERGE_REQUEST_TARGET_BRANCH_SHA") or env["CI_MERGE_REQUEST_DIFF_BASE_SHA"] if number else None,
        thread=Thread.on_gitlab(env["CI_API_V4_URL"], env["CI_MERGE_REQUEST_PROJECT_ID"], number) if number else None,
    )
