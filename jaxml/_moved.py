"""Where the names that released pickles hold are found today.

A pickle names the module that defined each class, so a module that was released must go on
answering for them. A name that left a module which still exists stays imported there.
"""

import importlib
import sys
from types import ModuleType
from typing import Any

_MOVED = {
    "jaxml.estimators._bags": {"Bags": "jaxml.forest:Samples"},
    "jaxml.estimators._columns": {"Columns": "jaxml._data:Columns"},
    "jaxml.tree._table": {"Tree": "jaxml.tree:Tree"},
}


class _Forwarder(ModuleType):
    """Stands in for a module that is gone, and imports nothing until it is asked for a name."""

    def __getattr__(self, name: str) -> Any:
        if name not in _MOVED[self.__name__]:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        home, _, new_name = _MOVED[self.__name__][name].partition(":")
        return getattr(importlib.import_module(home), new_name)


def install() -> None:
    sys.modules.update({name: _Forwarder(name) for name in _MOVED})
