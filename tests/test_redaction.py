import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_ortperf.redaction import may_hold_a_secret, secret_variables, without_secrets

FORMS = [
    "postgres://shop:{}@db/shop",
    "host=db password={}",
    "https://host/a?token={}&b=1",
    "Bearer {}",
    "--api-key {}",
]


@given(st.sampled_from(FORMS), st.from_regex(r"Q[A-Za-z0-9!$%*._-]{5,20}", fullmatch=True))
def test_a_secret_is_taken_out_of_a_text(form, secret):
    assert secret not in without_secrets(form.format(secret))


@pytest.mark.parametrize("text", ["tokens=128", "https://host/model.onnx", "key=left", "a@b"])
def test_other_text_stays(text):
    assert without_secrets(text) == text


def test_a_bare_value_is_known_by_its_parameter_or_its_variable():
    secrets = secret_variables({"HF_TOKEN": "hf_abcdef", "PWD": "/home/shop", "DB_PASS": "1"})
    assert secrets == ["hf_abcdef"]
    assert may_hold_a_secret("large-hf_abcdef", {}, secrets)
    assert may_hold_a_secret("shop-hunter", {"user": "shop", "password": "hunter"}, [])
    assert not may_hold_a_secret("shop", {"user": "shop"}, secrets)
