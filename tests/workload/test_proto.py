import subprocess
import sys


def test_onnx_can_be_imported_after_its_messages_and_shares_them():
    code = "from pytest_ortperf.workload import proto; import onnx; assert onnx.ModelProto is proto.ModelProto"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
