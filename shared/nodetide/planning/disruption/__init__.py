"""Node removal. `controller.py` takes what `methods/` propose through `checks/` to `drain/`."""
