import sys

import numpy as np
import pytest

import jaxml
from jaxml._runtime import Kernel, Program, memory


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


BUMP = Program(lambda memory: [a.at[0].add(1) for a in memory], storable=False, consumes=True)


def test_a_kernel_works_in_place():
    """Memory shared with NumPy would be copied, which touches all its pages."""
    kernel, seen = Kernel(BUMP, lambda zeros: [zeros(2**20 + i, np.int32) for i in range(3)]), []

    def spy(memory):
        seen.append([a.unsafe_buffer_pointer() for a in memory])
        return BUMP(memory)

    kernel.program = spy
    with kernel.borrowed() as call:
        assert [a.unsafe_buffer_pointer() for a in call()] == seen[0]


@pytest.mark.parametrize(("size", "is_kept"), [(2**10, True), (2**25, False)])
def test_only_small_memory_outlives_its_kernel(size, is_kept):
    def make(zeros):
        return [zeros(size, np.int32)]

    def count_calls(kernel):
        with kernel.borrowed() as call:
            return int(call()[0][0])

    kernel = Kernel(BUMP, make)
    assert [count_calls(kernel), count_calls(kernel)] == [1, 2]
    assert count_calls(Kernel(BUMP, make)) == (3 if is_kept else 1)
