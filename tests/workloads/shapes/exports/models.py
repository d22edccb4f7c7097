"""A module that replaces itself with a lazy module."""

import importlib
import sys
import types


class LazyModule(types.ModuleType):
    def __getattr__(self, name):
        for module, names in self.structure.items():
            if name in names:
                return getattr(importlib.import_module(module), name)
        raise AttributeError(name)


lazy = LazyModule(__name__)
lazy.structure = {"shapes.exports.generation": ["Model"]}
sys.modules[__name__] = lazy
