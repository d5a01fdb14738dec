"""Asks git, and a CI service's variables, where the working folder stands."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from app.errors import Invalid
from app.schemas.measurements import Checkout

# Of GitHub, GitLab, Jenkins, Buildkite, CircleCI and Bitbucket.
_COMMITS = ("GITHUB_SHA", "CI_COMMIT_SHA", "BUILDKITE_COMMIT", "CIRCLE_SHA1", "BITBUCKET_COMMIT")
_BRANCHES = ("CI_COMMIT_BRANCH", "BRANCH_NAME", "BUILDKITE_BRANCH", "CIRCLE_BRANCH", "BITBUCKET_BRANCH")
_PULL_REQUEST_BRANCHES = ("GITHUB_HEAD_REF", "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME", "CHANGE_BRANCH")
_PULL_REQUESTS = ("BUILDKITE_PULL_REQUEST", "CIRCLE_PULL_REQUEST", "BITBUCKET_PR_ID")
_REMOTE = re.compile(
    r"(?:https?://(?:[^@/]*@)?([^/@]+)/|(?:ssh://)?[\w.-]+@([\w.-]+)(?::\d+/|[:/]))([\w./-]+?)(?:\.git)?/?"
)
_LFS_POINTER = re.compile(rb"version https://git-lfs\S*\s+(?:ext-.*\s+)*oid sha256:([0-9a-f]{64})")
_POINTER_BYTES = 1024


@dataclass(frozen=True)
class Repository:
    folder: Path

    @classmethod
    def around(cls, folder: Path) -> "Repository | None":
        """Raises if there is one that git will not read, as then nobody could tell a branch from main."""
        if not any((each / ".git").exists() for each in (folder, *folder.parents)):
            return None
        if shutil.which("git") is None:
            raise Invalid("This is a git repository, and git is not installed. Install it.")
        found = cls(folder).run("rev-parse", "--show-toplevel")
        if found.returncode:
            raise Invalid(f"git cannot read this repository: {os.fsdecode(found.stderr).strip()}")
        return cls(Path(os.fsdecode(found.stdout).strip()).resolve())

    def run(self, *arguments: str, stdout: int | IO[bytes] = subprocess.PIPE) -> subprocess.CompletedProcess[bytes]:
        command = ["git", "--literal-pathspecs", "-C", str(self.folder), *arguments]
        return subprocess.run(command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=subprocess.PIPE)

    def ask(self, *arguments: str) -> str | None:
        done = self.run(*arguments)
        return None if done.returncode else os.fsdecode(done.stdout).strip()

    def commit_of(self, ref: str) -> str | None:
        return self.ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")

    def base(self, ref: str) -> str:
        """Where this branch left that one. A shallow clone may not know, and then it is that branch's tip."""
        tips = [tip for tip in map(self.commit_of, (ref, f"origin/{ref}")) if tip]
        if not tips:
            branch = ref.removeprefix("origin/")
            raise Invalid(
                f"This clone has no '{ref}'. Check the name, or fetch it: "
                f"git fetch --depth=1 origin {branch}:refs/remotes/origin/{branch}"
            )
        return self.ask("merge-base", "HEAD", *tips) or tips[-1]

    def inner_path(self, path: Path) -> str | None:
        """None for a file outside the repository."""
        real = path.resolve()
        return real.relative_to(self.folder).as_posix() if real.is_relative_to(self.folder) else None

    def has(self, commit: str, path: Path) -> bool:
        inner = self.inner_path(path)
        return inner is not None and self.ask("cat-file", "-e", f"{commit}:{inner}") is not None

    def changed_since(self, commit: str) -> set[Path]:
        """The tracked files that differ now, committed or not."""
        names = self.ask("diff", "--name-only", "--no-renames", "--no-relative", "-z", commit, "--")
        if names is None:
            raise Invalid(f"git cannot compare this checkout with {commit[:12]}. Fetch it, or clone again.")
        return {self.folder / name for name in names.split("\0") if name}

    def copy(self, commit: str, path: Path, target: Path, smudged: bool = False) -> bool:
        """`smudged` has Git LFS fetch the content behind a pointer."""
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as file:
            kind = "--filters" if smudged else "blob"
            return self.run("cat-file", kind, f"{commit}:{self.inner_path(path)}", stdout=file).returncode == 0

    def files_under(self, commit: str, folder: Path) -> list[str]:
        """Relative to it. None if it was no folder then."""
        names = self.ask("ls-tree", "-r", "--name-only", "-z", f"{commit}:{self.inner_path(folder)}") or ""
        return [name for name in names.split("\0") if name and ".." not in name.split("/")]

    def main_branches(self) -> list[str]:
        remotes = self.ask("symbolic-ref", "--short", "refs/remotes/origin/HEAD")
        if stated := os.environ.get("CI_DEFAULT_BRANCH") or (remotes and remotes.removeprefix("origin/")):
            return [stated]
        return ["main"] if self.commit_of("main") or self.commit_of("origin/main") else ["main", "master"]


def checkout_of(repository: Repository | None, commit: str | None = None, branch: str | None = None) -> Checkout:
    """From the flags, else the CI's variables, else git."""
    commit = commit or _first_set(*_COMMITS) or (repository and repository.commit_of("HEAD")) or None
    on_github = os.environ.get("GITHUB_REF_NAME") if os.environ.get("GITHUB_REF_TYPE") == "branch" else None
    branch = branch or _first_set(*_PULL_REQUEST_BRANCHES) or on_github or _first_set(*_BRANCHES)
    branch = branch or (repository and repository.ask("branch", "--show-current")) or None
    site = _site_of(repository) if commit and re.fullmatch("[0-9a-f]{7,64}", commit) else None
    return Checkout.parse({"commit": commit, "branch": branch, "commitUrl": site and f"{site}/commit/{commit}"})


def is_pull_request() -> bool:
    """A fork's branch may be called main too."""
    return _first_set(*_PULL_REQUEST_BRANCHES, *_PULL_REQUESTS) not in (None, "false")


def _first_set(*variables: str) -> str | None:
    return next(filter(None, map(os.environ.get, variables)), None)


def _site_of(repository: Repository | None) -> str | None:
    """The repository's page, without any user or password."""
    on_github = "/".join(os.environ.get(x, "") for x in ("GITHUB_SERVER_URL", "GITHUB_REPOSITORY")).strip("/")
    address = on_github or os.environ.get("CI_PROJECT_URL")
    if not address and repository:
        address = repository.ask("remote", "get-url", "origin")
    parts = _REMOTE.fullmatch(address or "")
    if parts is None:
        return None
    scheme = "http" if parts[0].startswith("http:") else "https"
    return f"{scheme}://{parts[1] or parts[2]}/{parts[3]}"


def lfs_digest(path: Path) -> str | None:
    """The SHA-256 of the file that this one stands for, if it is a Git LFS pointer."""
    if not path.is_file() or path.stat().st_size > _POINTER_BYTES:
        return None
    pointer = _LFS_POINTER.match(path.read_bytes())
    return pointer[1].decode() if pointer else None
