"""One device's side of the routes under /v1/agents."""

from collections.abc import Iterator, Mapping

from app.client import Client
from app.errors import Conflict, MusterError, NotFound
from app.graph import tensors
from app.graph.ir import Array
from app.schemas.agents import AgentRegistration, AgentWelcome, Assignment, Progress
from app.schemas.measurements import Result

# How much longer than the server's own wait an answer may take, before the connection counts as lost.
_GRACE_SECONDS = 20


class HttpSource:
    def __init__(self, client: Client, device: str) -> None:
        self._client = client
        self._path = f"/v1/agents/{device}"
        # Tells this agent from an earlier one of the same name. A worker has none.
        self._instance: str | None = None

    def register(self, registration: AgentRegistration) -> AgentWelcome:
        response = self._client.request("PUT", self._path, json=registration.to_json())
        welcome = AgentWelcome.from_server(response.content)
        self._instance = welcome.instance
        return welcome

    def next_assignment(self, wait_seconds: float) -> Assignment | None:
        params = {"waitSeconds": wait_seconds, **self._identity}
        timeout = wait_seconds + _GRACE_SECONDS
        response = self._client.request("POST", f"{self._path}/work", params=params, timeout=timeout)
        return Assignment.from_server(response.content) if response.content else None

    def report_offline(self) -> None:
        if self._instance:
            self._client.request("POST", f"{self._path}/offline", params={"instance": self._instance})

    def download(self, assignment: Assignment, digest: str | None = None, start: int = 0) -> Iterator[bytes]:
        return self._client.download(
            f"{self._path_of(assignment)}/file", start, params={"digest": digest} if digest else {}
        )

    def kept_inputs(self, assignment: Assignment) -> Mapping[str, Array]:
        sent = self._client.request("GET", f"{self._path_of(assignment)}/inputs").json()["inputs"]
        return {name: tensors.from_json(tensor, None) for name, tensor in sent.items()}

    def still_wanted(self, assignment: Assignment, progress: Progress | None) -> bool:
        params = self._identity | ({"progress": str(progress.share)} if progress else {})
        try:
            self._client.request(
                "POST", f"{self._path_of(assignment)}/heartbeat", params=params, timeout=_GRACE_SECONDS
            )
        except MusterError as error:
            return not isinstance(error, NotFound | Conflict)
        return True

    def report(self, assignment: Assignment, result: Result) -> None:
        self._client.request(
            "PUT", self._path_of(assignment), params=self._identity, content=result.model_dump_json().encode()
        )

    @property
    def _identity(self) -> dict[str, str]:
        return {"instance": self._instance} if self._instance else {}

    def _path_of(self, assignment: Assignment) -> str:
        return f"{self._path}/work/{assignment.id}"
