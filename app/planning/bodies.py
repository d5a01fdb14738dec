"""The cost model for the inside of an If or a Loop."""

import numpy as np

from app.graph.ir import Operation
from app.graph.names import canonical_operator
from app.planning.cost.model import CostModel
from app.planning.cost.workload import Workload
from app.planning.eligible import EligibleDevices
from app.schemas.plan_options import PlanOptions


def body_costs(eligible: EligibleDevices, outer: CostModel, at: int, body: Workload, holder: int) -> CostModel:
    """For a subgraph of the operation `at`. A device that may not run that operation gets nothing inside it."""
    forbidden = np.zeros((len(outer.devices), len(body.operations)), np.bool_)
    for index, device in enumerate(outer.devices):
        forbidden[index] = [_is_kept_off(operation, device.name, outer.options) for operation in body.operations]
        forbidden[index, [wrong for wrong, _ in eligible.evidence.known_wrong(device.name, body)]] = True
    if outer.forbidden is not None:
        forbidden |= outer.forbidden[:, at, None]
    return CostModel(
        body,
        outer.devices,
        outer.options,
        live=eligible.evidence.live,
        forbidden=forbidden,
        holder=holder,
        slowdowns=outer.slowdowns,
    )


def _is_kept_off(operation: Operation, device: str, options: PlanOptions) -> bool:
    """A pin or an exclusion that names an operator holds inside subgraphs too."""
    keys = [key for key, pinned in options.pin.items() if pinned != device]
    keys += [key for key, excluded in options.exclude.items() if device in excluded]
    return any(canonical_operator(key) in (operation.op, operation.definition) for key in keys)
