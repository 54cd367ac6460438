import contextlib
import gc
import os
import tempfile
from collections import OrderedDict

import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

from jaxml._runtime import devices, programs

# The same examples on every run. The first of them may have to compile.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", choices=["cpu", "gpu"], help="where the tests run")


def pytest_configure(config):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the workers share a GPU
    jax.config.update("jax_num_cpu_devices", 4)
    jax.config.update("jax_default_device", jax.devices(config.getoption("--device"))[0])
    _share_compiled_programs(config)


def _share_compiled_programs(config):
    """Compilation is most of a run, so its processes share a cache that starts empty."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = os.path.join(folder.name, "jax")
        os.environ["JAXML_CACHE_DIR"] = os.path.join(folder.name, "jaxml")
    options = {
        "jax_compilation_cache_dir": os.environ["JAX_COMPILATION_CACHE_DIR"],
        "jax_compilation_cache_max_size": 2**32,  # JAX locks the cache only if it has a limit
        "jax_persistent_cache_min_compile_time_secs": 0.15,
        "jax_include_full_tracebacks_in_locations": False,  # faster to lower
    }
    for name, value in options.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


def pytest_collection_finish():
    """Tracing makes many objects; spare the collector from rescanning the imports for each."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def _one_blas_thread():
    """The workers already fill the cores, and idle BLAS threads spin."""
    with threadpool_limits(1):
        yield


@pytest.fixture(autouse=True)
def _seeded():
    """Estimators with no `random_state` draw from NumPy's global generator."""
    np.random.seed(0)


@pytest.fixture
def gpu_form(monkeypatch):
    """A context in which the CPU runs the accelerators' form of every primitive.

    The estimators' grower compiles four times faster if it is not `optimised`. The tests of
    the digests and of the core's bits are those that watch what the optimiser does to rounding.
    """
    quick = {"xla_backend_optimization_level": 0}
    quick |= {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
    options = programs._options

    @contextlib.contextmanager
    def forced(optimised=False):
        with monkeypatch.context() as patch:
            patch.setitem(devices.FORM_BY_PLATFORM, "cpu", "gpu")
            if optimised:
                patch.setattr(programs, "_loaded", OrderedDict())
                patch.setenv("JAXML_CACHE_DIR", "")
            elif jax.default_backend() == "cpu":
                patch.setattr(
                    programs, "_options", lambda p: options(p) | ({} if p.is_kernel else quick)
                )
            yield

    return forced


@pytest.fixture
def unoptimised():
    """For tests that are all compiling, and hold their results only to a tolerance."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def compilations(monkeypatch):
    """The names of the programs compiled or loaded since the list was last cleared."""
    names, load = [], programs.Loading._load
    monkeypatch.setattr(
        programs.Loading, "_load", lambda self: names.append(self.program.about) or load(self)
    )

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)
