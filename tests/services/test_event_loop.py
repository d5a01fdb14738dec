import asyncio
import json
import traceback

import sqlalchemy as sa

from app.api import examples
from tests.support.in_process import InProcessServer
from tests.support.reports import REPORTS

INFERENCE = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [3], "data": [1, 2, 3]}]}


def test_no_sql_runs_on_the_event_loop(tmp_path):
    statements_on_the_loop = []

    def note(*_):
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return
        statements_on_the_loop.append("".join(traceback.format_stack()))

    sa.event.listen(sa.Engine, "before_cursor_execute", note)
    try:
        with InProcessServer(tmp_path) as server:
            server.add("gpu", examples.CAPABILITIES)
            server.client.import_report(REPORTS["clinfo"].encode(), host="board")
            server.client.add_model("m", json.dumps(examples.GRAPH).encode())
            placement = server.client.run({"x": [1, 2, 3]}, model="m")
            server.client.cancel(placement.run.id)
            answers = [server.http.post("/v2/models/m/infer", json=INFERENCE) for _ in range(3)]
            answers += [server.http.post(f"/placements/{placement.id}/run")]
            assert [answer.status_code for answer in answers] == [200, 200, 200, 303]
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", note)
    assert statements_on_the_loop == []
