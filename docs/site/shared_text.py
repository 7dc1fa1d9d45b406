"""A Griffe extension that fills in the docstrings' shared text, as importing the package does."""

import griffe

from moe.docstrings import fill_in


class SharedText(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = fill_in(obj.docstring.value)
