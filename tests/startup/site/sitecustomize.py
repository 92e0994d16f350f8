"""Notes in the file PROBE each time that some costly code runs, in any process, and wraps none."""

import os
import sys

_NOTED = {
    ("initialize.py", "trunc_normal_init_"): "draw",
    ("layers.py", "trunc_normal_init_"): "draw",
    ("data_module.py", "<module>"): "import of the data pipeline",
    ("writing.py", "_write_in_child"): "write in the background",
    ("filling.py", "_adopt"): "checkpoint adopted",
    ("teardown.py", "teardown"): "weights dropped",
    ("garbage.py", "freeze_and_collect_as_usual"): "imports frozen",
}


def _on_start(code, _):
    event = _NOTED.get((os.path.basename(code.co_filename), code.co_name))
    if not event:
        return sys.monitoring.DISABLE
    with open(os.environ["PROBE"], "a") as file:
        print(event, file=file)


sys.monitoring.use_tool_id(3, "probe")
sys.monitoring.register_callback(3, sys.monitoring.events.PY_START, _on_start)
sys.monitoring.set_events(3, sys.monitoring.events.PY_START)
