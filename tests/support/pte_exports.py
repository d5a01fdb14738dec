"""Exports tiny networks for ExecuTorch into a folder, each with inputs and PyTorch's outputs. Run it as a program."""

import sys
from pathlib import Path

import numpy as np
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import ExecutorchBackendConfig, to_edge_transform_and_lower
from torch import nn


class Summed(nn.Module):
    """XNNPACK has no cumsum."""

    def forward(self, x):
        return x.cumsum(1)


class Mixed(nn.Module):
    def forward(self, image, gain, halves):
        return image + image, None, 7, halves * gain


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        return self.total.add_(x) + x


def export(path, network, arguments, delegated=False, shapes=None, method="forward", config=None, **options):
    programs = {method: torch.export.export(network.eval(), arguments, dynamic_shapes=shapes)}
    lowered = to_edge_transform_and_lower(programs, partitioner=[XnnpackPartitioner()] if delegated else [], **options)
    path.with_suffix(".pte").write_bytes(lowered.to_executorch(config).buffer)


def main(folder):
    torch.manual_seed(0)
    dense = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
    summed = nn.Sequential(dense, Summed())
    x = torch.randn(8, 16)
    with torch.no_grad():
        np.savez(folder / "expected.npz", x=x.numpy(), dense=dense(x).numpy(), summed=summed(x).numpy())
    export(folder / "delegated", dense, (x[:1],), delegated=True)
    export(folder / "portable", dense, (x[:1],))
    export(folder / "open", summed, (x[:2],), delegated=True, shapes=({0: torch.export.Dim("batch", max=8)},))
    export(folder / "external", dense, (x[:1],), config=ExecutorchBackendConfig(external_constants=True))
    export(folder / "counter", Counter(), (torch.ones(2),))
    image = torch.ones(1, 3, 2, 2).to(memory_format=torch.channels_last)
    arguments = image, 2.0, torch.ones(2, dtype=torch.bfloat16)
    export(folder / "mixed", Mixed(), arguments, method="scale", constant_methods={"get_size": 3})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
