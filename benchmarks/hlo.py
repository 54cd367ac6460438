"""Counting the work of a program from the text of its compiled HLO."""

import math
import re
from typing import NamedTuple

_COMPUTATION = re.compile(r"(?ms)^(?:ENTRY )?%([\w.\-]+) [^\n]*\{$(.*?)^\}")
_INSTRUCTION = re.compile(r"(?m)^ +(?:ROOT )?%[\w.\-]+ = (.*?) ([a-z][\w\-]*)\((.*)$")
_NOT_KERNELS = re.compile("parameter|constant|bitcast|.*tuple.*|opt-barrier|while|.*-done")
_BITS_IN_A_PASS = 8


class Work(NamedTuple):
    kernels: int
    written: int
    """The bytes of their results. An update in place counts as no bytes."""


def _bytes(shapes: str) -> list[int]:
    return [
        int(bits or 8) // 8 * math.prod(map(int, filter(None, sizes.split(","))))
        for bits, sizes in re.findall(r"(?:pred|[suf](\d+))\[([\d,]*)\]", shapes)
    ]


def _work(body: str) -> Work:
    kernels = written = 0
    for shapes, code, rest in _INSTRUCTION.findall(body):
        if "cub_sort" in rest:
            # CUB counts the digits and sums the counts, and then moves every key in each pass.
            passes = int(re.findall(r"\d+", shapes)[0]) // _BITS_IN_A_PASS
            kernels, written = kernels + passes + 2, written + passes * _bytes(shapes)[0]
        elif not _NOT_KERNELS.fullmatch(code):
            in_place = re.search(r"calls=%\w*(scatter|dynamic_update_slice)", rest)
            kernels, written = kernels + 1, written + (0 if in_place else sum(_bytes(shapes)))
    return Work(kernels, written)


def largest_loop(text: str) -> Work:
    """One round of the loop that has the most kernels, without the loops inside it."""
    bodies = dict(_COMPUTATION.findall(text))
    return max(_work(bodies[name]) for name in re.findall(r" while\(.*body=%([\w.\-]+)", text))
