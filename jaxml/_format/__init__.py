"""A model's parts as JSON and tensors. Model files and pickles share this form."""

from jaxml._format.records import (
    ESTIMATOR_PARTS,
    VERSION,
    describe,
    is_record,
    packed_parts,
    rebuild,
    unpacked_parts,
)
from jaxml._format.trees import require

__all__ = [
    "ESTIMATOR_PARTS",
    "VERSION",
    "describe",
    "is_record",
    "packed_parts",
    "rebuild",
    "require",
    "unpacked_parts",
]
