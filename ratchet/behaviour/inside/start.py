"""Starts the work that request.json describes. It is shipped as `sitecustomize.py` to record, and run to replay."""

import importlib
import json
import os
import sys

here = os.path.dirname(os.path.abspath(__file__))
with open(os.path.join(here, "request.json")) as file:
    request = json.load(file)
worker = importlib.import_module("ratchet_inside." + ("replaying" if __name__ == "__main__" else "recording"))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
if __name__ == "__main__":
    worker.Replay(request).run()
else:
    own = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)  # the one that this file hides
    except ImportError:
        sys.modules[__name__] = own
    worker.start(request)
