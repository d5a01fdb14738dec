"""Stand-ins for GitHub's and GitLab's comments, on loopback."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

WRITING, READING = "host-token-that-writes", "host-token-that-reads"


class CodeHost:
    """Its one pull request has the number 7."""

    def __init__(self):
        self.comments = []

    def add(self, body, is_own=False):
        self.comments.append({"id": 1000 + len(self.comments), "body": body, **self.authorship(is_own)})
        return self.comments[-1]

    @property
    def own(self):
        return [x["body"] for x in self.comments if self.authorship(True).items() <= x.items()]

    def answer(self, method, path, query, token, body):
        if token not in (WRITING, READING):
            return 401, {"message": f"Bad credentials: {token}"}
        if (method, path) == self.identity_route:
            return 200, self.identity
        if (method, path) == ("GET", self.thread):
            length = min(int(query.get("per_page", 20)), 100)
            return 200, self.comments[(int(query.get("page", 1)) - 1) * length :][:length]
        if token == READING:
            return 403, {"message": "Forbidden"}
        if len(body["body"]) > 65_536:
            return 422, {"message": "Too long"}
        if (method, path) == ("POST", self.thread):
            return 201, self.add(body["body"], is_own=True)
        for comment in self.comments:
            if (method, path) == self.edit_route(comment["id"]):
                comment.update(body)
                return 200, comment
        return 404, {"message": "Not Found"}

    @contextlib.contextmanager
    def serving(self):
        host = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                url = urlsplit(self.path)
                body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
                token = self.headers["Authorization"].removeprefix("Bearer ")
                status, answer = host.answer(self.command, url.path, dict(parse_qsl(url.query)), token, body)
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            do_POST = do_PUT = do_PATCH = do_GET

        with HTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
            self.url = f"http://127.0.0.1:{server.server_port}"
            try:
                yield self
            finally:
                server.shutdown()


class GitHub(CodeHost):
    thread = "/repos/team/models/issues/7/comments"
    identity_route = "POST", "/graphql"
    identity = {"data": {"viewer": {"login": "github-actions[bot]"}}}

    def authorship(self, is_own):
        return {"user": {"login": "github-actions[bot]" if is_own else "reviewer"}}

    def edit_route(self, comment_id):
        return "PATCH", f"/repos/team/models/issues/comments/{comment_id}"


class GitLab(CodeHost):
    thread = "/api/v4/projects/5/merge_requests/7/notes"
    identity_route = "GET", "/api/v4/user"
    identity = {"id": 1}

    def authorship(self, is_own):
        return {"author": {"id": 1 if is_own else 2}}

    def edit_route(self, comment_id):
        return "PUT", f"{self.thread}/{comment_id}"
