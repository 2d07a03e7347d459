"""Rewriting the parameter names in a message for the interface that shows it."""

import re
from collections.abc import Callable, Mapping

# "--exclude (exclude= in Python)" and "run= (--run)" name one parameter in both spellings.
_OPTION_THEN_KEYWORD = re.compile(r"--[a-z-]+ \((\w+=\w*) in Python\)")
_OPTION_AFTER_KEYWORD = re.compile(r"(=\S*) \(--[a-z-]+(?: [^()\s]+)?\)")
_VALUE = r"""'[^']*'|"[^"]*"|\([^)]*\)|\[[^]]*\]|\{[^}]*\}|-?\w+(?:\.\d+)?"""
# A name inside a path, a call or a quotation is not a reference to a parameter.
_PARAMETER = re.compile(
    rf"""(?<![^\s(])(?<!\w\()(?P<name>[a-z][a-z_]*)(?:(?P<equals>=)(?P<value>{_VALUE})?)?"""
    r"""(?=[.,;)]*(?:\s|$))"""
)

# The interface's words for a parameter, given its Python value, or None if no value is named.
type Spelling = Callable[[str | None], str]


def format_typed_value(value: str) -> list[str]:
    """Return the items that a user types for a Python literal. None is typed as 0."""
    text = re.sub(r"""['"()\[\]{}]""", "", value.replace(": ", "=")).replace("None", "0")
    return [item.strip() for item in text.split(",") if item.strip()]


def translate_message(message: str, spellings: Mapping[str, Spelling]) -> str:
    """Replace the Python parameter names in ``message`` by those of a command or a dashboard.

    Parameters
    ----------
    message
        Text that refers to parameters as ``name=``, ``name=value`` or ``snake_case_name``.
    spellings
        The parameters that the interface offers. A keyword that it lacks is marked "(in Python)".
    """

    def translate_match(match: re.Match[str]) -> str:
        name = match["name"]
        if name in spellings and (match["equals"] or "_" in name):
            return spellings[name](match["value"])
        is_python_only = match["equals"] and len(name) > 2 and "Python" not in message
        return f"{match[0]} (in Python)" if is_python_only else match[0]

    message = _OPTION_AFTER_KEYWORD.sub(r"\1", _OPTION_THEN_KEYWORD.sub(r"\1", message))
    return _PARAMETER.sub(translate_match, message)
