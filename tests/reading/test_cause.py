"""Which line of a failed step's output becomes its reason."""

import pytest

from ratchet.reading.cause import cause

CLEAN_UP = "".join(f"cleanup line {n}\n" for n in range(1, 61))
NO_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB"


@pytest.mark.parametrize(
    ("output", "line"),
    [
        (f"step 1\n{NO_MEMORY}\n{CLEAN_UP}", NO_MEMORY),
        (f"CUDA out of memory\n{CLEAN_UP}", "CUDA out of memory"),
        *(
            (f"{NO_MEMORY}\n{CLEAN_UP}{last}\n", NO_MEMORY)
            for last in (
                "make: *** [Makefile:2: run] Error 1",
                "done, 0 errors",
                "wandb: Waiting... (failed 1).",
            )
        ),
        ("raise it\nwandb.errors.UsageError: no key\n", "wandb.errors.UsageError: no key"),
        ("val error: 0.3\nsrun: error: n1: Out Of Memory\n", "srun: error: n1: Out Of Memory"),
        ("KeyError: 1\nDuring handling\nValueError: bad\nclosing\n", "ValueError: bad"),
        ("a.c:3:1: error: expected ';'\n    3 | }\n      | ^\n", "a.c:3:1: error: expected ';'"),
        ("E  AssertionError: no\n1 failed in 0.1s\n", "1 failed in 0.1s"),
        ("val error: 0.31\nerror: nan\nthe loss has diverged\n", "the loss has diverged"),
        ("10%\r100%\n\n", "100%"),
        ("", ""),
    ],
)
def test_the_cause_is_the_error_and_not_what_came_after_it(output, line):
    assert cause(output) == line
