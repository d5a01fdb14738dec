"""Every bound that a document states is the one that holds."""

import app.server  # noqa: F401 (defines every document)
from app.base.documents import ResponseModel

LOOSEST = {"ge": min, "gt": min, "le": max, "lt": max}


def subclasses(base):
    for each in base.__subclasses__():
        yield each
        yield from subclasses(each)


def test_no_types_bound_overrides_a_fields_tighter_one():
    """pydantic keeps the last of two like bounds, and in `x: Amount = Field(le=9)` that is Amount's."""
    overridden = set()
    for model in subclasses(ResponseModel):
        for name, field in model.model_fields.items():
            for kind, loosest in LOOSEST.items():
                bounds = [getattr(x, kind) for x in field.metadata if hasattr(x, kind)]
                if len(set(bounds)) > 1 and bounds[-1] == loosest(bounds):
                    overridden.add(f"{model.__name__}.{name}")
    assert overridden == set()
