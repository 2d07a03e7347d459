"""Library messages in the spelling of the running command."""

from contextvars import ContextVar
from functools import partial
from typing import Any

from dotkit.core.message_translation import Spelling, format_typed_value, translate_message

_spellings: ContextVar[dict[str, Spelling]] = ContextVar("spellings")


def register_command_options(command: Any) -> None:
    """Make `translate_for_command` name the options of a Click command.

    A command's parameter must have the name of the library parameter that it sets.
    """
    options = [option for option in command.params if option.param_type_name == "option"]
    _spellings.set({option.name: partial(_spell_option, option) for option in options})


def translate_for_command(message: str) -> str:
    """Return ``message`` with the running command's options in place of Python's parameters."""
    return translate_message(message, _spellings.get({}))


def _spell_option(option: Any, value: str | None) -> str:
    flag = max(option.opts, key=len)
    if value is None or option.is_flag:
        return flag
    items = format_typed_value(value) * (option.nargs if value == "None" else 1)
    return f"{flag} {(' ' if option.nargs > 1 else ',').join(items)}"
