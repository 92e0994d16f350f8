"""`attnjit run` puts this folder on PYTHONPATH, which reaches a Python of any environment."""

import os
import sys

if sys.version_info >= (3, 10) and os.environ.get("ATTNJIT_PATCH", "") not in ("", "0"):
    __import__("_attnjit_hook")

# Gives way to the environment's own sitecustomize. Python expects the error if there is none.
sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
_this_module = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
