from pathlib import Path


def test_node(ortperf):
    result = ortperf.command(["node", "classify.js", "classifier.onnx"], cwd=Path(__file__).parent, max_ram_mb=300)
    assert int(result.value) in range(32)
