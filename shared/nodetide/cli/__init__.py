"""The `nodetide` command.

Each command starts in `commands/NAME.py`. One that needs more code has a folder of its name here,
and what several commands use is in `common/`. A command is imported only when it runs.
"""
