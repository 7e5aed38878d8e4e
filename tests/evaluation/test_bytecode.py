"""A timed Python project is compiled before the clock starts."""

from contextlib import closing

from tests.evaluation.rig import Rig

RUN = """python3 -B -v -c 'import sys; sys.path[:0] = ["playground"]; import lib; print("ms:", lib.MS)' 2>&1 |
grep -e ^ms: -e 'code object from.*playground'"""


def test_each_version_runs_from_its_own_bytecode(lab):
    lab.configure(metric={"name": "time_ms", "pattern": r"ms: (\d+)"})
    with closing(Rig(lab)) as rig:
        for ms in (1, 2, 1):
            files = {"playground/lib.py": b"MS = %d" % ms, "playground/broken.py": b"("}
            result = rig.evaluate(files, run=RUN, score=None)
            assert result.value == ms and "__pycache__/lib." in result.log, result
