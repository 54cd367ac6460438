import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxml.cli import _benchmark, _timing

DATA = Path(__file__).parents[2] / "data"
COLUMNS = ["library", "trees", "compile_seconds", "fit_seconds", "predict_seconds", "score"]


@pytest.mark.slow
def test_every_library_is_timed_apart_from_any_store(run, monkeypatch, tmp_path):
    monkeypatch.setenv("JAXML_CACHE_DIR", str(tmp_path / "store"))
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "store"))
    status, out, err = run("benchmark", "--trees", "3", "-o", "made/here")
    assert status == 0 and "[3/3]" in err and "jaxml jit" in out
    table = pd.read_csv("made/here/sizes.csv")
    assert list(table) == COLUMNS and list(table.library) == ["jaxml", "jaxml jit", "scikit-learn"]
    assert list(table.compile_seconds > 0) == [True, True, False]
    assert table.score[0] == table.score[1] == pytest.approx(table.score[2], abs=0.05)
    assert Path("made/here/sizes.png").read_bytes().startswith(b"\x89PNG")
    assert not os.path.exists("store")


def test_a_users_file_and_a_size_that_does_not_fit(run, monkeypatch):
    pytest.importorskip("duckdb")
    problems = []

    def time_here(problem, trial):
        problems.append(problem)
        if trial[:2] == ("jaxml jit", 4):
            raise MemoryError("Too large.")
        return _timing._time_estimator(problem, trial._replace(library="scikit-learn", n_threads=1))

    monkeypatch.setattr(_benchmark, "time_apart", time_here)
    monkeypatch.setattr(_timing, "_MOST_RUNS", 1)
    frame = pd.read_csv(DATA / "diabetes.csv")
    frame.assign(town=["a", None] * 221).to_csv("$x^{.csv", index=False)
    status, out, err = run(
        "benchmark", "$x^{.csv", "--target", frame.columns[-1], "--trees", "4, 2"
    )
    assert status == 0 and "R² on 111 held-out rows" in out and "jaxml jit is left out" in err
    assert list(pd.read_csv("jaxml-benchmark/sizes.csv").trees) == [2, 2, 2, 4, 4]
    assert problems[0].X_train.shape == (331, 11) and np.isnan(problems[0].X_train[:, -1]).any()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--trees", "0"], "--trees takes whole numbers"),
        (["--trees", "1;2"], "--trees takes whole numbers"),
        (["--target", "y"], "need a FILE"),
        (["-o", __file__], "-o takes a folder"),
        (["--device", "gpu:99"], "JAX finds only"),
    ],
)
def test_bad_options_are_named(run, args, message):
    status, _, err = run("benchmark", *args)
    assert status == 1 and message in err


def test_the_input_is_not_overwritten(run):
    pytest.importorskip("duckdb")
    Path("sizes.csv").write_bytes(before := (DATA / "iris.csv").read_bytes())
    status, _, err = run("benchmark", "sizes.csv", "-o", ".")
    assert status == 1 and "is the input" in err and Path("sizes.csv").read_bytes() == before
