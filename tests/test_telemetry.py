import os
import subprocess
import sys

# It exits before ONNX Runtime loads, so that a failure sends nothing either.
SCRIPT = """
import os, sys
def exit_before_import(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)
sys.addaudithook(exit_before_import)
import leafscope.exporting.api
"""


def test_telemetry_is_disabled_before_a_dependency_imports_onnxruntime():
    environment = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True)
    assert output == "1\n"
