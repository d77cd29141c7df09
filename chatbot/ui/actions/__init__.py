"""What each control on the page does, and what each part loads. One module to a feature."""

from importlib import import_module
from pkgutil import iter_modules

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")  # which registers what it holds
