"""Compile jaxml's programs for an H100, on a machine with no GPU. Nothing is run.

Needs `pip install ".[cuda13]"`, then: JAX_PLATFORMS=cpu python -m benchmarks.h100
"""

import mmap
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxml import criteria, forest, softmax
from jaxml._grower import advance_batch, begin_batch, most_rows_drawn, rank_table, resolve
from jaxml._host import Samples, bytes_needed, padded_rows

N_ROWS, N_FEATURES, N_TREES = padded_rows(1_000_000), 28, 16
like = jax.ShapeDtypeStruct
TABLE, LABELS = like((N_ROWS, N_FEATURES), np.float32), like((N_ROWS,), np.int32)


def _h100() -> Any:
    """The CUDA plug-in holds a description of the card as text, among those of others."""
    (library, *_) = (Path(jax.__file__).parents[1] / "jax_plugins").glob("xla_cuda*/*.so")
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        last_line = data.find(b'device_description_str: "NVIDIA H100 80GB HBM3"')
        about = data[data.rfind(b"gpu_device_info {", 0, last_line) : data.find(b"\n", last_line)]
    jax.devices()  # loads the plug-in
    options = {"target_config": about.decode(), "topology": "1x1x1"}
    return topologies.get_topology_desc("h100", "cuda", **options).devices


def _report(title: str, function: Callable[..., Any], *args: Any, n_trees: int = 0) -> Any:
    sharding = NamedSharding(Mesh(_h100(), "device"), PartitionSpec())
    args = jax.tree.map(lambda a: like(a.shape, a.dtype, sharding=sharding), args)
    compiled = jax.jit(function, donate_argnums=(0,) * bool(n_trees)).lower(*args).compile()
    text, size = compiled.as_text(), bytes_needed(compiled) / max(n_trees, 1) / 1e6
    counts = (
        len(re.findall(pattern, text))
        for pattern in (r'target="[^"]*[cC]ub', r" sort\(", r" while\(")
    )
    print(
        f"| {title} | {size:,.0f}{' a tree' * bool(n_trees)} |",
        *map("{} |".format, counts),
        flush=True,
    )
    return compiled


def grower(title: str, criterion: Any, whole: bool = True, gaps: bool = False) -> Any:
    y = LABELS if isinstance(criterion, criteria.ClassCriterion) else like((N_ROWS, 1), float)
    rules = {"shuffle": True, "max_features": "sqrt" if y is LABELS else None}
    params, _, static = resolve(criterion, "gpu", N_ROWS, range(N_FEATURES), y.shape[1:], **rules)
    static = replace(
        static,
        whole_weights=whole,
        most_rows=padded_rows(most_rows_drawn(N_ROWS, N_ROWS, True)),
    )
    samples = Samples(0, 0, N_TREES, N_ROWS, N_ROWS)
    first = jax.eval_shape(
        partial(begin_batch, static), samples.seeds, None, y, samples.bootstrap()
    )
    table = jax.eval_shape(lambda X: rank_table(X, (), gaps), TABLE)
    return _report(
        title, partial(advance_batch, static), first, samples.seeds, table, params, n_trees=N_TREES
    )


def main() -> None:
    print("| program | memory, MB | CUB sorts | XLA's own sorts | loops |\n" + "| --- " * 5 + "|")
    with jax.enable_x64(True):
        grower("Gini, 2 classes", criteria.Gini(2))
        grower("Gini, 26 classes", criteria.Gini(26))
        grower("entropy, 26 classes, real weights and gaps", criteria.Entropy(26), False, True)
        grower("squared error, all features", criteria.SquaredError())
        _report("ranking", lambda X: rank_table(X, (), False), TABLE)
        fit = partial(
            forest.fit, criterion=criteria.Gini(2), key=jax.random.key(0), max_nodes=2**18
        )
        rows = like((2**17, N_FEATURES), np.float32)
        model = jax.eval_shape(fit, rows, like((2**17,), np.int32))
        _report("predicting 131,072 rows with 100 trees", forest.predict, model, rows)
        _report("softmax regression, 26 classes", partial(softmax.fit, n_classes=26), TABLE, LABELS)


if __name__ == "__main__":
    main()
