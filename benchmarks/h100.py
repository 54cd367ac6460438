"""Compile jaxml's programs for an H100, on a machine with no GPU. Nothing is run.

Needs `pip install ".[cuda13]"`, then: JAX_PLATFORMS=cpu python -m benchmarks.h100
"""

import argparse
import mmap
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from benchmarks import hlo
from jaxml import criteria, forest, softmax
from jaxml._grower import MAX_TREES, empty_queue, grow_slice, rank_table, resolve
from jaxml._host import Job, Samples, TrainingTable, padded_shape, slice_inputs, slice_sizes
from jaxml._runtime import OPTIONS

like = jax.ShapeDtypeStruct


class Case(NamedTuple):
    """A default forest."""

    shape: tuple[int, int]
    criterion: criteria.Criterion
    is_messy: bool = False
    """Whether it has gaps, and weights that are not whole numbers."""


CASES = {
    "large": Case((1_000_000, 28), criteria.Gini(2)),
    "regression": Case((500_000, 20), criteria.SquaredError()),
    "covertype": Case((100_000, 54), criteria.Gini(7)),
    "letter": Case((20_000, 16), criteria.Gini(26)),
    "messy": Case((1_000_000, 28), criteria.Entropy(26), is_messy=True),
}


def _h100() -> Any:
    """The CUDA plug-in holds a description of the card as text, among those of others."""
    (library, *_) = (Path(jax.__file__).parents[1] / "jax_plugins").glob("xla_cuda*/*.so")
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        last_line = data.find(b'device_description_str: "NVIDIA H100 80GB HBM3"')
        about = data[data.rfind(b"gpu_device_info {", 0, last_line) : data.find(b"\n", last_line)]
    jax.devices()  # loads the plug-in
    options = {"target_config": about.decode(), "topology": "1x1x1"}
    return topologies.get_topology_desc("h100", "cuda", **options).devices


def _compiled(function: Callable[..., Any], *args: Any, consumes: bool = False) -> tuple[Any, str]:
    """The program, and its last two cells of a table: all its memory, and the time to compile."""
    sharding, start = NamedSharding(Mesh(_h100(), "device"), PartitionSpec()), time.process_time()
    args = jax.tree.map(lambda a: like(a.shape, a.dtype, sharding=sharding), args)
    compiled = jax.jit(function, donate_argnums=(0,) * consumes).lower(*args).compile(OPTIONS)
    memory = compiled.memory_analysis()
    size = memory.argument_size_in_bytes + memory.temp_size_in_bytes
    size += memory.output_size_in_bytes - memory.alias_size_in_bytes
    return compiled, f"{size / 1e6:,.0f} | {time.process_time() - start:.0f} |"


def grower(name: str, folder: Path | None) -> None:
    (n_rows, n_features), criterion, is_messy = CASES[name]
    for_labels = isinstance(criterion, criteria.ClassCriterion)
    y = np.zeros(n_rows, np.int32) if for_labels else np.zeros((n_rows, 1))
    rules = {"shuffle": True, "max_features": "sqrt" if for_labels else None}
    settings = resolve(criterion, "gpu", n_rows, range(n_features), y.shape[1:], **rules)
    samples = Samples(0, 0, 100, n_rows, n_rows, balance=criterion.n_classes if is_messy else 0)
    table = TrainingTable(like((n_rows, n_features), np.float32), (), (), 1)
    job = Job(table, y, samples.bootstrap(), samples.seeds, None, settings)

    X = like(padded_shape(n_rows, n_features), np.float32)
    ranks = jax.eval_shape(lambda X: rank_table(X, (), is_messy), X)
    static, inputs = slice_inputs(job, ranks)
    sizes = slice_sizes(job, static, inputs[-1])
    queue = jax.eval_shape(partial(empty_queue, static, sizes, MAX_TREES))
    grow = partial(grow_slice, static, sizes)
    compiled, cost = _compiled(grow, queue, np.int32(1), *inputs, consumes=True)
    if folder:
        (folder / f"{name}.hlo").write_text(compiled.as_text())
    step = hlo.largest_loop(compiled.as_text())
    print(
        f"| {name}: {n_rows:,} x {n_features} | {sizes.cells:,} x {sizes.draws} | {step.kernels} | "
        f"{step.written / (sizes.cells * sizes.draws):.0f} | {cost}",
        flush=True,
    )


def others() -> None:
    table, labels = like(padded_shape(1_000_000, 28), np.float32), like((2**20,), np.int32)
    fit = partial(forest.fit, criterion=criteria.Gini(2), key=jax.random.key(0), max_nodes=2**18)
    rows = like((2**17, 28), np.float32)
    model = jax.eval_shape(fit, rows, like((2**17,), np.int32))
    programs = {
        "ranking": (lambda X: rank_table(X, (), False), table),
        "predicting 131,072 rows with 100 trees": (forest.predict, model, rows),
        "softmax regression, 26 classes": (partial(softmax.fit, n_classes=26), table, labels),
    }
    for title, call in programs.items():
        print(f"| {title} | | | | {_compiled(*call)[1]}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.h100", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, help="only these growers")
    parser.add_argument("--hlo", type=Path, help="a folder to write each grower's HLO to")
    options = parser.parse_args()
    if options.hlo:
        options.hlo.mkdir(parents=True, exist_ok=True)
    print(
        "| program | cells x draws | kernels in a step | bytes written for a cell and draw "
        "| memory, MB | CPU-seconds to compile |\n" + "| --- " * 6 + "|"
    )
    with jax.enable_x64(True):
        for name in options.cases or CASES:
            grower(name, options.hlo)
        if not options.cases:
            others()


if __name__ == "__main__":
    main()
