"""Running programs: backends, native CPU kernels, devices, threads and padding."""

from jaxml._runtime.backend import Form, form_for, form_of, in_form, program_for
from jaxml._runtime.blocks import by_blocks
from jaxml._runtime.devices import (
    Devices,
    as_result,
    device_of,
    local_device,
    memory_errors,
    name_of,
    resolve_devices,
    usable_bytes,
)
from jaxml._runtime.kernels import (
    Buffer,
    Variable,
    for_vectors,
    kernel,
    load,
    loop,
    repeat_while,
    store,
    when,
    while_loop,
)
from jaxml._runtime.loops import add, native, read_in_chain, repeat, write
from jaxml._runtime.padding import aligned_zeros, capacity, pad_rows, round_up
from jaxml._runtime.sharding import AXIS, mesh_of, place, to_host
from jaxml._runtime.steering import VECTOR, can_be_native, one_by_one
from jaxml._runtime.threads import count_cores, in_threads

__all__ = [
    "AXIS",
    "VECTOR",
    "Buffer",
    "Devices",
    "Form",
    "Variable",
    "add",
    "aligned_zeros",
    "as_result",
    "by_blocks",
    "can_be_native",
    "capacity",
    "count_cores",
    "device_of",
    "for_vectors",
    "form_for",
    "form_of",
    "in_form",
    "in_threads",
    "kernel",
    "load",
    "local_device",
    "loop",
    "memory_errors",
    "mesh_of",
    "name_of",
    "native",
    "one_by_one",
    "pad_rows",
    "place",
    "program_for",
    "read_in_chain",
    "repeat",
    "repeat_while",
    "resolve_devices",
    "round_up",
    "store",
    "to_host",
    "usable_bytes",
    "when",
    "while_loop",
    "write",
]
