"""A model's parts as JSON and tensors. Model files and pickles share this form."""

from jaxml._format.records import VERSION, describe_value, is_record, rebuild
from jaxml._format.trees import require, unpack_held, unpack_stack
