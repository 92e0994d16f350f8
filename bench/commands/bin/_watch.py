"""Imported by the scripts beside it, which stand for the models' own console scripts.

It keeps the job off the network, and adds a line to the file BENCH_STAGES as each stage ends.
The interpreter reports the calls, so no function of the model is wrapped or imported early.
"""

import json
import os
import socket
import sys
import time
from types import CodeType
from typing import Any

# By a function's qualified name, or by its file's name and its own.
_STAGES = {
    "process_inputs": "read the jobs",
    "InferenceDataModule.prepare_data": "read the jobs",
    "serialization.py:load": "read the checkpoint",
    "Boltz2.__init__": "build the model",
    "OpenFold3AllAtom.__init__": "build the model",
    "Protenix.__init__": "build the model",
    "Module.load_state_dict": "fill the model",
    "SingleDeviceStrategy.model_to_device": "move the model",
    "_PrefetchDataFetcher.__iter__": "start the workers",
    "_PrefetchDataFetcher.__next__": "wait for a batch",
    "PredictionDataset.__getitem__": "featurise",
    "InferenceDataset.__getitem__": "featurise",
    "Boltz2.predict_step": "network",
    "OpenFold3AllAtom.predict_step": "network",
    "InferenceRunner.predict": "network",
    "BoltzWriter.write_on_batch_end": "write",
    "BoltzAffinityWriter.write_on_batch_end": "write",
    "OF3OutputWriter.on_predict_batch_end": "write",
    "DataDumper.dump": "write",
    "Strategy.teardown": "tear down",
}
_TOOL = 4  # one of the two numbers that sys.monitoring leaves free
_monitoring: Any = vars(sys)["monitoring"]  # Python 3.12
_starts: dict[CodeType, float] = {}
_look_up = socket.getaddrinfo


def _stage(code: Any) -> str | None:
    by_file = f"{os.path.basename(code.co_filename)}:{code.co_qualname}"
    return _STAGES.get(code.co_qualname) or _STAGES.get(by_file)


def _on_start(code: CodeType, _: int) -> object:
    if not _stage(code):
        return _monitoring.DISABLE  # so that any other function costs one call in all
    _monitoring.set_local_events(_TOOL, code, _monitoring.events.PY_RETURN)
    _starts[code] = time.monotonic()
    return None


def _on_return(code: CodeType, *_: object) -> None:
    with open(os.environ["BENCH_STAGES"], "a") as file:
        file.write(json.dumps([_starts[code], time.monotonic(), _stage(code)]) + "\n")


def _look_up_locally(host: Any, *arguments: Any, **options: Any) -> Any:
    if host not in (None, "localhost", "127.0.0.1"):
        raise OSError(f"the benchmark is offline, and the job asked for {host}")
    return _look_up(host, *arguments, **options)


socket.getaddrinfo = _look_up_locally
for _name in [name for name in os.environ if name.lower().endswith("_proxy")]:
    del os.environ[_name]

if "BENCH_STAGES" in os.environ:
    _monitoring.use_tool_id(_TOOL, "stages")
    _monitoring.register_callback(_TOOL, _monitoring.events.PY_START, _on_start)
    _monitoring.register_callback(_TOOL, _monitoring.events.PY_RETURN, _on_return)
    _monitoring.set_events(_TOOL, _monitoring.events.PY_START)
