"""Running programs: backends, native CPU kernels, devices, threads and padding."""

from jaxml._runtime.backend import Form, form_for, form_of, in_form, runs_on_host
from jaxml._runtime.blocks import by_blocks, placed_block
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
    as_bits,
    for_bits,
    for_vectors,
    kernel,
    load,
    loop,
    lowest_bit,
    repeat_while,
    store,
    vectorised,
    when,
    while_loop,
)
from jaxml._runtime.padding import (
    aligned_zeros,
    capacity,
    pad_rows,
    round_up,
    with_room,
)
from jaxml._runtime.pages import release_freed_memory, returnable
from jaxml._runtime.pools import first_rows, pool_of
from jaxml._runtime.programs import Program, on_host
from jaxml._runtime.sharding import AXIS, mesh_of, place, to_host
from jaxml._runtime.steering import (
    VECTOR,
    can_be_native,
    never_miscompiled,
    one_by_one,
    unknown_zero,
)
from jaxml._runtime.threads import count_cores, in_threads, stop_if_abandoned

__all__ = [
    "AXIS",
    "VECTOR",
    "Buffer",
    "Devices",
    "Form",
    "Program",
    "Variable",
    "aligned_zeros",
    "as_bits",
    "as_result",
    "by_blocks",
    "can_be_native",
    "capacity",
    "count_cores",
    "device_of",
    "first_rows",
    "for_bits",
    "for_vectors",
    "form_for",
    "form_of",
    "in_form",
    "in_threads",
    "kernel",
    "load",
    "local_device",
    "loop",
    "lowest_bit",
    "memory_errors",
    "mesh_of",
    "name_of",
    "never_miscompiled",
    "on_host",
    "one_by_one",
    "pad_rows",
    "place",
    "placed_block",
    "pool_of",
    "release_freed_memory",
    "repeat_while",
    "resolve_devices",
    "returnable",
    "round_up",
    "runs_on_host",
    "stop_if_abandoned",
    "store",
    "to_host",
    "unknown_zero",
    "usable_bytes",
    "vectorised",
    "when",
    "while_loop",
    "with_room",
]
