"""A Ctrl-C ends a command without a traceback, also where Python cannot raise it."""

import subprocess
import sys

import pytest

PROGRAM = """import atexit, signal, time
from ratchet.cli.group import importing, main
signal.signal(signal.SIGINT, signal.default_int_handler)
def ctrl_c(*_):
    signal.raise_signal(signal.SIGINT)
@main.command()
def work():
    {}
main(["work"])
"""
MOMENTS = {
    "destructor": "type('A', (), {'__del__': ctrl_c})(); time.sleep(30)",
    "import": "with importing(): type('A', (), {'a': type('B', (), {'__set_name__': ctrl_c})()})",
    "exit": "atexit.register(ctrl_c)",
}


@pytest.mark.parametrize("moment", MOMENTS)
def test_ctrl_c_is_neither_printed_nor_lost(moment):
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM.format(MOMENTS[moment])], capture_output=True, text=True
    )
    assert done.returncode and "Traceback" not in done.stderr, done.stderr
