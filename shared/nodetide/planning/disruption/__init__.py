"""Node removal. `controller.py` takes what the `methods` propose through `checks` to a `drain`."""
