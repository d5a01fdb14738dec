"""Estimates learn from benchmarks and observations, as long as the driver stays the same."""

import pytest

from app.cli.demo.models import models
from tests.support.agents import ManualAgent, relu_graph, timed
from tests.support.documents import capabilities


def add_models(server, name):
    for size in (300, 400, 500):
        server.client.add_model(f"{name}-{size}", relu_graph((size, size), name))


def test_a_device_without_figures_gets_an_estimate_from_its_own_benchmarks(server, name):
    add_models(server, name)
    agent = ManualAgent(server, name)
    request = {"model": f"{name}-500", "devices": [name]}
    assert server.client.place(**request).estimated_us is None
    for size in (300, 400):
        server.client.start_benchmark([f"{name}-{size}"], devices=[name])
        agent.answer(timed(size**2 / 100))
    fitted = server.client.place(**request)
    assert (fitted.estimated_us, fitted.evidence) == (pytest.approx(2500, rel=0.02), "fitted")
    assert fitted.next_measurement.device == name
    ManualAgent(server, name, driver="2")
    assert server.client.place(**request).estimated_us is None


def test_observations_correct_a_document_until_it_is_replaced(server, name):
    def estimate_us(size):
        return server.client.place(model=f"{name}-{size}", devices=[name]).estimated_us

    add_models(server, name)
    server.add(name, capabilities(1))
    before = {size: estimate_us(size) for size in (300, 400, 500)}
    for size in (300, 400):
        server.client.observe(name, model=f"{name}-{size}", samples_us=[3 * before[size]])
    assert 2.5 < estimate_us(500) / before[500] < 3
    server.client.upload(name, capabilities(3))
    assert estimate_us(500) == pytest.approx(3 * before[500])


def test_a_runtime_is_never_asked_to_measure_a_format_that_it_does_not_take(sqlite_server, name):
    sqlite_server.client.add_model(name, models()["cnn-float32.tflite"])
    for taken in ("onnx", "tflite"):
        sqlite_server.add(f"{name}-{taken}", capabilities(1, runtime={"formats": [taken]}))
    assert sqlite_server.client.place(model=name, devices=[f"{name}-onnx"]).next_measurement is None
    assert sqlite_server.client.place(model=name, devices=[f"{name}-tflite"]).next_measurement is not None
