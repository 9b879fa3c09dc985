"""The types of requests and replies. `protocol.pyi` declares them; at run time each is a plain `dict`."""

import sys


class _Module(type(sys)):
    """A module's `__getattr__`, which Python 3.6 lacks."""

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return dict


sys.modules[__name__].__class__ = _Module
