"""Made-up results with energy."""

from app.schemas.measurements import MeterInfo
from tests.support.agents import timed


def metered(us, watts, **more):
    metrics = {"energyUj": us * watts, "powerW": watts, "idleW": watts / 4}
    return timed(us, metrics=metrics, meter=MeterInfo(name="rail", covers="the board"), **more)


def measure(server, model, agent, result, **request):
    """Asks for a benchmark, and has the agent answer it. The result gets the metric that its scenario always has."""
    if request.get("scenario") == "sustained":
        result = result.model_copy(update={"metrics": {"sustainedUs": result.latency.median_us, **result.metrics}})
    elif request.get("scenario") == "paced":
        result = result.model_copy(update={"metrics": {"missedShare": 0, **result.metrics}})
    server.http.post("/v1/benchmarks", json={"models": [model], "devices": [agent.name], **request}).raise_for_status()
    return agent.answer(result)
