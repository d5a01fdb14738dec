"""Keeps one comment on a pull request up to date, through GitHub's or GitLab's API."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import httpx

from app.base.names import as_name
from app.errors import Forbidden, Unavailable

_PAGE_LENGTH = 100
# GitHub takes 65,536 characters, and GitLab more.
_MAX_LENGTH = 60_000
_TIMEOUT_SECONDS = 30

_Comment = dict[str, Any]


@dataclass(frozen=True)
class Thread:
    """The comments of one pull request."""

    url: str
    # A comment's own address is this, and then its id.
    edit_url: str
    edit_method: str
    ask_own_user: Callable[[httpx.Client], object]
    author_of: Callable[[_Comment], object]

    @classmethod
    def on_github(cls, api_url: str, graphql_url: str, project: str, number: int) -> "Thread":
        def ask_own_user(http: httpx.Client) -> str:
            # A job's own token may not ask /user.
            answer = _json(http.post(graphql_url, json={"query": "{ viewer { login } }"}))
            return answer["data"]["viewer"]["login"].removesuffix("[bot]")

        def author_of(comment: _Comment) -> str | None:
            # A deleted account leaves comments without a user.
            return comment["user"] and comment["user"]["login"].removesuffix("[bot]")

        issues = f"{api_url}/repos/{project}/issues"
        return cls(f"{issues}/{number}/comments", f"{issues}/comments", "PATCH", ask_own_user, author_of)

    @classmethod
    def on_gitlab(cls, api_url: str, project: str, number: str) -> "Thread":
        def ask_own_user(http: httpx.Client) -> int:
            return _json(http.get(f"{api_url}/user"))["id"]

        notes = f"{api_url}/projects/{project}/merge_requests/{number}/notes"
        return cls(notes, notes, "PUT", ask_own_user, lambda note: note["author"]["id"])

    def keep(self, token: str, subject: str, markdown: str, only_edits: bool = False) -> None:
        """There is a comment for each subject. With `only_edits`, none is started."""
        marker = f"<!-- muster: {as_name(subject)} -->"
        body = {"body": f"{marker}\n{_shortened(markdown)}"}
        try:
            with httpx.Client(headers={"Authorization": f"Bearer {token.strip()}"}, timeout=_TIMEOUT_SECONDS) as http:
                user = self.ask_own_user(http)
                own = (each for each in self._comments(http) if self.author_of(each) == user)
                if earlier := next((each for each in own if each["body"].startswith(marker)), None):
                    _json(http.request(self.edit_method, f"{self.edit_url}/{earlier['id']}", json=body))
                elif not only_edits:
                    _json(http.post(self.url, json=body))
        except (httpx.HTTPError, ValueError, LookupError, TypeError) as error:
            # Its text may quote the token.
            raise Unavailable(f"The service gave no usable answer ({type(error).__name__}).") from None

    def _comments(self, http: httpx.Client) -> Iterator[_Comment]:
        for page in itertools.count(1):
            comments = _json(http.get(self.url, params={"per_page": _PAGE_LENGTH, "page": page}))
            yield from comments
            if len(comments) < _PAGE_LENGTH:
                return


def _json(response: httpx.Response) -> Any:
    if response.status_code in (401, 403, 404):
        raise Forbidden(
            f"The service answered {response.status_code}. The token needs `pull-requests: write` on GitHub, "
            "which a fork's never has, and the scope `api` on GitLab."
        )
    if not response.is_success:
        raise Unavailable(f"The service answered {response.status_code}.")
    return response.json()


def _shortened(markdown: str) -> str:
    if len(markdown) <= _MAX_LENGTH:
        return markdown
    return markdown[:_MAX_LENGTH].rpartition("\n")[0] + "\n\nThe job's log has the rest."
