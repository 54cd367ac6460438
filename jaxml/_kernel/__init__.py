"""Kernels: imperative code that XLA compiles to one native CPU function. Start at `syntax.py`."""

from jaxml._kernel.buffers import (
    Buffer,
    Extreme,
    Variable,
    assign,
    gathered,
    load,
    store,
    values_of,
    vectorised,
)
from jaxml._kernel.steering import (
    AT_ONCE,
    COMPILER_OPTIONS,
    VECTOR,
    Form,
    can_be_native,
    in_form,
    is_native,
    is_own_program,
    never_miscompiled,
    one_by_one,
    unknown_zero,
    with_switches,
)
from jaxml._kernel.syntax import (
    UNROLLED,
    as_bits,
    for_bits,
    for_vectors,
    in_whole_vectors,
    kernel,
    loop,
    lowest_bit,
    repeat_while,
    when,
    while_loop,
)
