"""Packs what a host needs to run the worker: the shell script that starts it, and this very ratchet's source."""

import base64
import functools
import hashlib
import io
import json
import shlex
import zipfile
import zlib
from pathlib import Path

from ratchet.evaluation.launch import serve

# The least version of each package that the worker imports. Steps may expect NumPy of $RATCHET_PYTHON.
NEEDS = {"numpy": "1", "pathspec": "1.0", "psutil": "5.9", "pydantic": "2.10"}
_PACKAGE = Path(__file__).parents[2]
_PYTHONS = "python3 python python3.14 python3.13 python3.12 python3.11"
_NO_PYTHON = "it has no Python 3.11 or newer on its PATH. Install one, or end the entry with `env PATH=...`"
_TERMINAL = "it gives the worker a terminal. Leave out -t or --pty"


@functools.cache
def opening_script() -> bytes:
    """Return the script that makes a host's `sh` run serve.py. Nothing may follow until that has answered."""
    packed = base64.b64encode(zlib.compress(Path(__file__).with_name("serve.py").read_bytes())).decode()
    program = shlex.quote(f'import base64, zlib; exec(zlib.decompress(base64.b64decode("{packed}")))')
    recent = shlex.quote("import sys; sys.exit(sys.version_info < (3, 11))")
    refusal = (
        serve.encode(-serve.HELLO, _TERMINAL.encode()).decode().strip()
    )  # a terminal echoes all the rest
    return (
        f"test -t 0 && printf '\\n%s\\n' '{refusal}' && exit 1\n"
        f"for python in {_PYTHONS}; do cd / && $python -SE -c {recent} </dev/null 2>/dev/null "
        f"&& exec $python -E -c {program}; done; echo {shlex.quote(_NO_PYTHON)} >&2; exit 1\n"
    ).encode()


def install_request(*, with_source: bool) -> bytes:
    source = _source()
    request = {"digest": hashlib.sha256(source).hexdigest(), "needs": NEEDS}
    return json.dumps(
        request | ({"source": base64.b64encode(source).decode()} if with_source else {})
    ).encode()


@functools.cache
def _source() -> bytes:
    """Zip the package, the same files always to the same bytes."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for path in sorted(_PACKAGE.rglob("*")):
            name = path.relative_to(_PACKAGE.parent)
            if path.is_file() and not {"__pycache__", "examples"} & set(name.parts[:-1]):
                archive.writestr(zipfile.ZipInfo(str(name)), path.read_bytes(), zipfile.ZIP_DEFLATED, 1)
    return file.getvalue()
