"""Running programs: backends, native CPU kernels, devices, threads and padding."""

from jaxml._runtime.backend import Form, form_for, form_of, in_form, program_for
from jaxml._runtime.devices import (
    Devices,
    free_bytes,
    local_device,
    memory_errors,
    name_of,
    resolve_devices,
)
from jaxml._runtime.loops import (
    add,
    as_bits,
    can_be_native,
    copy,
    lowest_bit,
    native,
    read,
    read_block,
    read_in_chain,
    repeat,
    when,
    write,
    write_block,
)
from jaxml._runtime.padding import aligned_zeros, pad_rows, round_up
from jaxml._runtime.sharding import AXIS, mesh_of, place, to_host
from jaxml._runtime.threads import in_threads

__all__ = [
    "AXIS",
    "Devices",
    "Form",
    "add",
    "aligned_zeros",
    "as_bits",
    "can_be_native",
    "copy",
    "form_for",
    "form_of",
    "free_bytes",
    "in_form",
    "in_threads",
    "local_device",
    "lowest_bit",
    "memory_errors",
    "mesh_of",
    "name_of",
    "native",
    "pad_rows",
    "place",
    "program_for",
    "read",
    "read_block",
    "read_in_chain",
    "repeat",
    "resolve_devices",
    "round_up",
    "to_host",
    "when",
    "write",
    "write_block",
]
