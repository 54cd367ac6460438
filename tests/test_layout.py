import ast
import inspect
from pathlib import Path

import jaxml
from jaxml._grower import KEYWORDS

SOURCE = Path(__file__).parent.parent / "jaxml"


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from ((node.module, alias.name) for alias in node.names)


def reaches_inside(module, name):
    """Whether an import names anything of a package but what its `__init__` offers."""
    _, package, *inner = module.split(".")
    offered = (SOURCE / package / "__init__.py").exists() and any(
        name == offer for _, offer in imported_by(SOURCE / package / "__init__.py")
    )
    return bool(inner) or (not offered and (SOURCE / package / f"{name}.py").exists())


def test_packages_import_each_other_only_through_their_front_doors():
    crossings = [
        (path.name, module, name)
        for path in SOURCE.rglob("*.py")
        for module, name in imported_by(path)
        if module.startswith("jaxml.")
        and module.split(".")[1] != path.relative_to(SOURCE).parts[0].removesuffix(".py")
    ]
    assert len(crossings) > 100
    assert [crossing for crossing in crossings if reaches_inside(*crossing[1:])] == []


def test_every_rule_of_growth_reaches_the_core_and_the_estimators():
    own = {"categorical_features", "monotonic_cst", "class_weight", "criterion", "device"}
    own |= {"random_state", "pruning", "graft", "critical_fraction", "validation_fraction"}
    assert set(jaxml.DecisionTreeClassifier().get_params()) - KEYWORDS == own
    assert KEYWORDS - set(inspect.signature(jaxml.tree.fit).parameters) == {
        "n_features",
        "directions",
    }
