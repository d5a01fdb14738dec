"""`muster demo`. Every figure that it shows is measured or compiled on this machine."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from app.backends.table import BACKENDS
from app.cli.admin.serve import DataDir, Host, Port, Workers, announce, run_server
from app.cli.common.output import report_error, say, table
from app.cli.gates.common import follow, print_report
from app.errors import MusterError

if TYPE_CHECKING:
    from app.client import Client
    from app.schemas.models import ModelInfo
    from app.services.container import Services

_RUNTIMES = ("litert", "onnxruntime")
_ETHOS_U = "vela:ethos-u55-128 name=ethos-u55 sram-bytes=256KiB flash-bytes=2MiB"
_PLACED_MODEL = "cnn-int8"
_LITERT_DEVICE = "local-litert"
_SECONDS_PER_MODEL = 1
_NEXT_STEPS = (
    ("muster bench FILE", "Measure a model of your own"),
    ("muster tune cnn-onnx", "Find each runtime's best settings"),
    ("muster report -o lab.html", "Write one page on the whole lab"),
    ("muster init", "Gate a repository of models"),
)


def demo(host: Host = None, port: Port = None, data_dir: DataDir = None, workers: Workers = None) -> None:
    """Serve with each installed runtime and an Ethos-U, and measure, check, place and run small example models."""
    installed = [name for name in _RUNTIMES if BACKENDS[name].is_installed]
    extra_workers = os.environ.get("MUSTER_EXTRA_WORKERS") or " ".join(installed)
    compilers = os.environ.get("MUSTER_COMPILERS") or (_ETHOS_U if BACKENDS["vela"].is_installed else None)
    flags = {"host": host, "port": port, "data_dir": data_dir, "workers": workers}
    run_server(_show, "warning", **flags, extra_workers=extra_workers, compilers=compilers)


def _show(services: "Services") -> None:
    from app.client import Client

    settings = services.settings
    try:
        token = settings.admin_token.get_secret_value() if settings.admin_token else settings.token_file.read_text()
        with Client(settings.local_url, token) as client:
            _measure_examples(client, [*services.local_workers, *services.local_compilers])
            if _LITERT_DEVICE in services.local_workers:
                _check_example(client)
            _run_example(client, _taking(client, client.model(_PLACED_MODEL), services.local_workers))
        link = f"{settings.local_url}/sign-in?code={services.sessions.open(token, one_time=True)}"
        say()
        say("Next, in a second terminal:", "bold")
        table(("", ""), _NEXT_STEPS)
        say(f"Open the dashboard (the link works once): {link}", "bold")
    except MusterError as error:
        report_error(error)
    except OSError:
        say("The example needs MUSTER_ADMIN_TOKEN, as this store's admin token is not in the data folder.", stderr=True)
    announce(services)


def _taking(client: "Client", model: "ModelInfo", devices: list[str]) -> list[str]:
    from app.schemas.models import devices_for

    return devices_for([model], {name: client.device(name).formats for name in devices})


def _measure_examples(client: "Client", devices: list[str]) -> None:
    from app.cli.demo.models import models
    from app.reports.gates import of_measurements

    stored = [client.add_model(Path(file).stem, content) for file, content in models().items()]
    say("Measuring one small network, as three files, in each runtime on this machine.", "bold")
    benchmarks = [
        client.start_benchmark([model.name], devices=able, seconds=_SECONDS_PER_MODEL)
        for model in stored
        if (able := _taking(client, model, devices))
    ]
    print_report(of_measurements([x for ended in follow(client, *benchmarks) for x in ended.measurements], None))
    if absent := [name for name in (*_RUNTIMES, "vela") if not BACKENDS[name].is_installed]:
        say(f"For more back ends: pip install '.[{','.join(absent)}]'", "yellow")


def _check_example(client: "Client") -> None:
    import numpy as np

    from app.cli.demo.models import models
    from app.cli.demo.network import INPUT, images
    from app.reports.gates import of_check

    say()
    say("Checking the int8 file against the float one, as a pull request would.", "bold")
    draft = client.add_draft(models()[f"{_PLACED_MODEL}.tflite"], _PLACED_MODEL)
    samples = {INPUT: images(np.random.default_rng(1))}
    asked = {"against": "cnn-float32", "devices": [_LITERT_DEVICE], "seconds": _SECONDS_PER_MODEL}
    check = client.start_check(draft.id, samples, **asked)
    client.wait_for_benchmark(check.id)
    print_report(of_check(client.check(check.id)))


def _run_example(client: "Client", devices: list[str]) -> None:
    from app.cli.common.arrays import random_inputs
    from app.cli.running.plans import print_placement, print_run

    inputs = random_inputs(client.model(_PLACED_MODEL), shapes={}, seed=0, given=())
    placement = client.run(inputs, model=_PLACED_MODEL, devices=devices, random_inputs=list(inputs))
    assert placement.run is not None
    say()
    say(f"Placing and running {_PLACED_MODEL}.", "bold")
    print_placement(placement)
    print_run(placement.run)
