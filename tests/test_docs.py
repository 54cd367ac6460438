"""The manual's examples run as written, each page from the top."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import matplotlib
import pytest

from jaxml import cli

pytestmark = pytest.mark.usefixtures("unoptimised")
ROOT = Path(__file__).parent.parent
SLOW = "guide", "recipes"
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if re.search("```python\n|\njaxml \\w+ [a-z]", page.read_text("utf-8"))
]


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.stem in SLOW))
        for page in PAGES
    ],
)
def test_examples(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    shutil.copytree(ROOT / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__}
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", page.read_text("utf-8"), re.S):
        if language == "python":
            if "import shap" in block:
                pytest.importorskip("shap")
            exec(block, names)
        for line in re.findall(r"^jaxml .*", block, re.M) if language == "sh" else ():
            pytest.importorskip("duckdb")
            if line.startswith("jaxml benchmark"):  # It takes minutes, and has tests of its own.
                line += " --help"
            monkeypatch.setattr(sys, "argv", shlex.split(line.split(">")[0], comments=True))
            with pytest.raises(SystemExit, match=r"^0$"):
                cli.main()
