"""What a schedule is asked to grow."""

from typing import NamedTuple

from numpy.typing import NDArray

from jaxml._grower import MEMORY_ADVICE, Settings, TrainingTable
from jaxml._runtime import Devices
from jaxml.forest._sampling import Bootstrap


class Job(NamedTuple):
    """The trees with these `numbers`. All arrays outside the table are NumPy's."""

    table: TrainingTable
    y: NDArray
    bootstrap: Bootstrap
    numbers: range
    indices: NDArray | None
    settings: Settings
    devices: Devices
    n_threads: int


def check_memory(bytes_per_tree: int, free: int) -> None:
    if bytes_per_tree > free:
        raise MemoryError(
            f"One tree needs about {bytes_per_tree / 1e9:.1f} GB, but the device has "
            f"{free / 1e9:.1f} GB free. {MEMORY_ADVICE}"
        )
