import sys

import jax
import numpy as np
import pytest

import jaxml
from jaxml._runtime import memory, pools, programs


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", {"memory.max": "5000\n"}),
        ("0::/pod/box", {"pod/memory.max": "5000\n", "pod/box/memory.max": "max\n"}),
        ("5:cpu:/other\n4:memory:/box", {"memory/box/memory.limit_in_bytes": "5000\n"}),
    ],
)
@pytest.mark.skipif(sys.platform == "win32", reason="has no control groups")
def test_a_containers_limit_is_respected(groups, files, tmp_path, monkeypatch):
    paths = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (paths | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    limits = memory.container_limits(tmp_path)
    assert limits == [5000]
    monkeypatch.setattr(memory, "container_limits", lambda: limits)
    with pytest.raises(MemoryError, match="One tree needs"):
        jaxml.DecisionTreeClassifier(device="cpu").fit([[0], [1]], [0, 1])


def test_a_kernel_works_in_the_very_memory_that_a_pool_gives():
    """Memory shared with NumPy would be copied, which touches all its pages."""
    pool = pools.Pool([jax.ShapeDtypeStruct((2**20 + i,), np.int32) for i in range(3)])
    bump = programs.Program(
        lambda memory: [a.at[0].add(1) for a in memory], storable=False, consumes=True
    )
    memory = pool.take()
    addresses = [a.unsafe_buffer_pointer() for a in memory]
    assert [a.unsafe_buffer_pointer() for a in bump(memory)] == addresses


@pytest.mark.parametrize(("size", "is_kept"), [(2**10, True), (2**25, False)])
def test_only_small_memory_outlives_its_pool(size, is_kept):
    def make(zeros):
        return zeros(size, np.int32)

    pool = pools.pool_of(make)
    pool.give_back(buffer := pool.take())
    assert pool.take() is buffer
    pool.give_back(buffer)
    assert (pools.pool_of(make).take() is buffer) == is_kept
