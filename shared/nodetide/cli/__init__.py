"""The `nodetide` command.

`main.py` parses the command line, as `command_table.py` declares it, and runs `commands/NAME.py`.
A command that needs more code has a folder of its name here (`importing/` for `import`), and what
several commands use is in `common/`. A command's code is imported only when it runs.
"""
