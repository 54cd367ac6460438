import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxml
from jaxml._runtime import memory, pages, pools, programs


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


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux is asked")
def test_released_zeros_take_no_memory():
    def resident_pages():
        return int(Path("/proc/self/statm").read_text().split()[1])

    zeros = jax.device_put(np.zeros(2**24, np.int32), programs.host_device(), may_alias=False)
    zeros.block_until_ready()
    before = resident_pages()
    pages.release_pages(zeros)
    assert (before - resident_pages()) * pages.mmap.PAGESIZE > zeros.nbytes / 2
    assert not np.asarray(zeros).any()


def test_a_kernel_works_in_the_very_memory_that_a_pool_gives():
    """Memory shared with NumPy would be copied, which touches all its pages."""
    pool = pools.Pool([jax.ShapeDtypeStruct((2**20 + i,), np.int32) for i in range(3)])
    bump = programs.Program(
        lambda memory: [a.at[0].add(1) for a in memory], storable=False, consumes=True
    )
    memory = pool.take()
    addresses = [a.unsafe_buffer_pointer() for a in memory]
    assert [a.unsafe_buffer_pointer() for a in bump(memory)] == addresses


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux is asked")
def test_large_memory_is_used_again_without_its_pages():
    def make(zeros):
        return zeros(2**25, np.int32)

    fill = programs.Program(lambda memory: memory + 1, storable=False, consumes=True)
    pool = pools.pool_of(make)
    pool.give_back(memory := fill(pool.take()))
    assert np.asarray(memory).all()
    del pool
    assert pools.pool_of(make).take() is memory
    assert not np.asarray(memory)[2**14 : -(2**14)].any()
