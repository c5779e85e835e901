"""The tutorial's three terminals: the sandbox, `nodetide run`, and one to type in."""

import os
import re
import signal
import subprocess
import time
from pathlib import Path

from tools.paths import ROOT

_PATIENCE_SECONDS = 120
_READS_ONLY = re.compile(r"kubectl get |nodetide (plan|status|explain|history|savings|doctor)\b")


class Terminals:
    def __init__(self):
        self._sandbox = self._nodetide = None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        _press_ctrl_c(self._nodetide)
        _press_ctrl_c(self._sandbox)

    def start_sandbox(self, command):
        """Returns its greeting."""
        self._sandbox = _start(f"unset MAKEFLAGS\nexec {command}", stdout=subprocess.PIPE)
        greeting = ""
        while "Ctrl-C here" not in greeting:
            greeting += (line := self._sandbox.stdout.readline())
            assert line, f"it ended after printing:\n{greeting}"
        self._source = re.search(r"^  (\. .*)", greeting, re.MULTILINE)[1]
        self.directory = Path(re.search(r"Logs are in (.+)\. Ctrl-C", greeting)[1])
        return greeting

    def start_nodetide(self, command):
        """Stops the one that is running, if any."""
        _press_ctrl_c(self._nodetide)
        self._nodetide = self.start(command)

    def start(self, command, **options):
        return _start(f"{self._source}\nexec {command}", **options)

    def type(self, command):
        """Returns the exit status, and all that the terminal shows."""
        done = subprocess.run(
            ["sh", "-ec", f"{self._source}\n{command}"],
            cwd=ROOT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=_PATIENCE_SECONDS,
            check=False,
        )
        return done.returncode, done.stdout

    def follow(self, step, statuses=(0,)):
        """Types the command. One that only reads is repeated until it prints what is shown."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            status, printed = self.type(step.command)
            if status in statuses and step.matches(printed):
                return printed
            assert _READS_ONLY.match(step.command) and time.monotonic() < deadline, (
                f"$ {step.command}\nexited with {status}, and printed:\n{printed}\n"
                f"The page shows:\n{step.shown}"
            )
            time.sleep(1)


def _start(script, **options):
    return subprocess.Popen(
        ["sh", "-ec", script], cwd=ROOT, text=True, start_new_session=True, **options
    )


def _press_ctrl_c(process):
    """As in a terminal, the signal goes to the whole process group."""
    if process:
        with process:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGINT)
            process.communicate(timeout=60)
