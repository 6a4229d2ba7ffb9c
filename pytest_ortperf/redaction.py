"""Keeping passwords out of what is committed or published."""

import re
from collections.abc import Collection, Mapping

_SECRET_NAME = (
    r"[\w-]{0,40}(?:passw(?:or)?d|passphrase|pwd|secret|credentials?|(?:api|access|private)[_-]?key"
    r"|(?:api|access|auth|bearer|hf|gh|github)[_-]?token)[\w-]{0,40}"
)
_SECRETS = re.compile(
    r"(?<=://)[^/\s]+(?=@)"  # in an address
    r"|(?<=Bearer )\S+"
    rf"|(?P<name>(?:{_SECRET_NAME}|(?<=[?&;])(?:token|key|sig|signature|auth))['\"]?\s*[=:]\s*['\"]?|--{_SECRET_NAME}\s+)[^\s;&,'\"\]]+",
    re.IGNORECASE,
)
_LEAST_LENGTH = 6  # A shorter value would be found in any text by chance.


def without_secrets(text: str) -> str:
    return _SECRETS.sub(lambda match: f"{match['name'] or ''}***", text)


def secret_variables(variables: Mapping[str, str]) -> list[str]:
    """The values of those whose names say that they are secrets."""
    names = [name for name in variables if _is_a_secret_s(name) or name.upper().endswith(("TOKEN", "_KEY", "_PASS"))]
    return [variables[name] for name in names if len(variables[name]) >= _LEAST_LENGTH and not name.endswith("PWD")]


def may_hold_a_secret(text: str, parameters: Mapping[str, object], secrets: Collection[str]) -> bool:
    """By its form, or since it has one of `secrets`, or the value of a parameter that is named as one."""
    given = [str(value) for name, value in parameters.items() if _is_a_secret_s(name) and type(value) in (str, int)]
    return without_secrets(text) != text or any(value and value in text for value in (*given, *secrets))


def _is_a_secret_s(name: str) -> bool:
    return bool(re.fullmatch(_SECRET_NAME, name, re.IGNORECASE))
