from pathlib import Path

import models
import onnx
import pytest

HERE = Path(__file__).parent


@pytest.mark.skipif(not (HERE / "node_modules").exists(), reason="needs: npm install --ignore-scripts")
def test_node(ortperf, tmp_path):
    onnx.save(models.classifier(layers=8), tmp_path / "classifier.onnx")
    result = ortperf.command(["node", "classify.js", tmp_path / "classifier.onnx"], cwd=HERE, max_ram_mb=300)
    assert int(result.value) in range(32)
