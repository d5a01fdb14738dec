"""A runtime that misbehaves as its test chooses. It is in a module so that a child process can import it."""

import os
import signal
import time
from dataclasses import dataclass

import numpy as np

from app.backends.interface import STRICT, Backend, Hardware
from app.errors import NotRunnable, RunFailed
from app.schemas.measurements import OperationResult


@dataclass
class ScriptedRuntime(Backend):
    """It doubles its input, whatever the file says."""

    behaviour: str = "fine"
    driver: str = "1"
    name = "scripted"
    formats = ("json",)
    takes_graphs = False

    @property
    def hardware(self):
        return Hardware("GPU", "Scripted GPU", self.driver)

    def open(self, path, numerics=STRICT):
        if self.behaviour == "refuses":
            raise NotRunnable("No kernel for Relu.")
        return _Model(self.behaviour)

    def reference(self):
        return ScriptedRuntime("crashes" if self.behaviour == "reference crashes" else "fine", "reference")

    def load(self, graph, numerics=STRICT):
        raise NotRunnable("Only files.")


def open_scripted(behaviour, driver, config):
    return ScriptedRuntime(behaviour, driver)


class _Model:
    def __init__(self, behaviour):
        self.behaviour = behaviour
        self.held = []

    def bind(self, inputs):
        self.inputs = inputs

    def invoke(self):
        match self.behaviour:
            case "crashes":
                os.write(2, b"assertion failed in the driver\n")
                os.kill(os.getpid(), signal.SIGSEGV)
            case "hangs":
                time.sleep(600)
            case "leaks":
                while True:
                    self.held.append(np.ones(2**22))
                    time.sleep(0.01)
            case "fails":
                raise RunFailed("The queue was lost.")
        time.sleep(0.001)

    def outputs(self):
        return [self.inputs[0] * (3 if self.behaviour == "is wrong" else 2)]

    def operations(self):
        return [OperationResult(index=0, name="y", op="Relu", accelerated=self.behaviour != "falls back")]

    def details(self):
        return {"sum": str(self.inputs[0].sum()), "token": os.environ.get("MUSTER_TOKEN", "none")}
