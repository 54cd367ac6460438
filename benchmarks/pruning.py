"""Leaves and test accuracy before and after each pruning rule: python -m benchmarks.pruning FILE"""

import sys

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

import jaxml

RULES = {
    "none": {},
    "reduced error": {"pruning": "reduced_error"},
    "reduced error, grafting": {"pruning": "reduced_error", "graft": True},
    "critical value": {"pruning": "critical_value"},
    "critical value, grafting": {"pruning": "critical_value", "graft": True},
    "`ccp_alpha=0.001`": {"ccp_alpha": 0.001},
}


def main(path: str) -> None:
    table = pd.read_csv(path)
    X, y = table.iloc[:, :-1], table.iloc[:, -1]
    splits = [train_test_split(X, y, test_size=0.3, random_state=seed) for seed in range(5)]
    print("| rule | leaves | test accuracy |\n| --- | --- | --- |")
    for name, parameters in RULES.items():
        model = jaxml.DecisionTreeClassifier(random_state=0, **parameters)
        results = [(jaxml.evaluate(model, *split).test, model.get_n_leaves()) for split in splits]
        accuracy, leaves = np.mean(results, axis=0)
        print(f"| {name} | {leaves:.0f} | {accuracy:.3f} |")


if __name__ == "__main__":
    main(sys.argv[1])
