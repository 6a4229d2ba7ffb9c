import contextlib
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_ortperf import settings
from pytest_ortperf.errors import OrtPerfError

anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.binary(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
)


@pytest.mark.parametrize(
    ("name", "typed", "meant"),
    [
        ("tolerance", "5%", 0.05),
        ("tolerance", " 2.5 % ", 0.025),
        ("tolerance", 0, 0),
        ("threads", "4", 4),
        ("twin", "No", False),
        ("providers", "CUDA, cpuexecutionprovider", {"CUDAExecutionProvider": {}, "CPUExecutionProvider": {}}),
        (
            "providers",
            ("openvino", {"load_config": {"CPU": {}}}),
            {"OpenVINOExecutionProvider": {"load_config": '{"CPU": {}}'}},
        ),
        ("options", {"graph_optimization_level": "Basic"}, {"graph_optimization_level": "ORT_ENABLE_BASIC"}),
        ("validate", True, {}),
        ("p95_ms", None, None),
    ],
)
def test_settings_as_people_type_them(name, typed, meant):
    assert settings.parse({name: typed}, "here") == {name: meant}


def test_the_runtime_s_own_enums_are_accepted():
    from onnxruntime import GraphOptimizationLevel

    parsed = settings.parse({"options": {"graph_optimization_level": GraphOptimizationLevel.ORT_DISABLE_ALL}}, "here")
    assert parsed["options"] == {"graph_optimization_level": "ORT_DISABLE_ALL"}


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ({"tolerance": 0.05}, 'write "0.05%" or "5%"'),
        ({"tolerance": "-5%"}, "expected a percentage"),
        ({"p95": 1}, "did you mean 'p95_ms'"),
        ({"p95_ms": "5 ms"}, "without a unit"),
        ({"p95_ms": float("nan")}, "finite"),
        ({"max_ram_mb": 0}, "above 0"),
        ({"threads": True}, "whole number"),
        ({"compare": "stord"}, "did you mean 'stored'"),
        ({"providers": "cudda"}, "did you mean 'cuda'"),
        ({"options": {"enable_mem_patern": 0}}, "did you mean 'enable_mem_pattern'"),
        ({"min_time": 5, "max_time": 1}, "min_time is above max_time"),
    ],
)
def test_a_senseless_setting_is_refused(typed, cause):
    with pytest.raises(OrtPerfError, match=re.escape(cause)):
        settings.parse(typed, "here")


@given(anything)
def test_any_value_is_parsed_or_refused_by_name(value):
    for name in settings.DECLARED:
        with contextlib.suppress(OrtPerfError):
            assert list(settings.parse({name: value}, "here")) == [name]
