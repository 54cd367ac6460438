"""What programs run on: devices, memory and threads, and the store of compiled code."""

from jaxml._runtime.devices import (
    Devices,
    as_result,
    cpu_device,
    device_of,
    form_for,
    form_of,
    local_device,
    name_of,
    on_own_devices,
    place,
    resolve_devices,
    runs_on_host,
    to_host,
)
from jaxml._runtime.memory import (
    aligned_zeros,
    capacity,
    memory_errors,
    pad_rows,
    returnable,
    returnable_empty,
    usable_bytes,
    with_room,
)
from jaxml._runtime.programs import OPTIONS, Kernel, Loading, Program, on_device, on_host
from jaxml._runtime.threads import count_cores, in_threads, one_ahead, stop_if_abandoned
