"""A compiler's verdicts, made up."""

from app.schemas.measurements import OperationResult, Result
from tests.support.documents import capabilities, device, resolved

NPU_DOCUMENT = capabilities({}, runtime={"formats": ["json"], "wholeModelsOnly": True})
NPU = device("npu", NPU_DOCUMENT, "ACCELERATOR", host="board")


def compiled(model, left=(), us=10, **fields):
    """`left` names the operations that the compiler leaves to the CPU."""
    operations = [
        OperationResult.of(origin, origin.name not in left, reason="It is too odd." if origin.name in left else None)
        for origin in resolved(model).file_operations
    ]
    return Result(**{"status": "SUCCEEDED", **fields}, source="estimated", accelerator_us=us, operations=operations)
