"""Text fields for the library options that few files need."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import panel as pn
import param

from dotkit_widgets.parts.layout import WIDE, column

# Parameter names with their typed text or parsed value. A tuple, so that it can key a cache.
type Options = tuple[tuple[str, Any], ...]


@dataclass(frozen=True)
class Field:
    """``parse(text, name)`` returns the value, or raises InputError. ``example`` is a hint."""

    label: str
    parse: Callable[[str, str], Any]
    example: str


def parse_options(fields: Mapping[str, Field], texts: Options) -> Options:
    """Return the values of the texts in an `OptionFields` of these ``fields``."""
    return tuple(
        (name, fields[name].parse(text, f"“{fields[name].label}”")) for name, text in texts
    )


class OptionFields(pn.viewable.Viewer):
    """A checkbox that shows a text field for each parameter.

    ``value`` holds the text of the filled fields. It is empty while they are hidden, so that no
    invisible setting applies.
    """

    value = param.Parameter(())

    def __init__(self, title: str, fields: Mapping[str, Field]) -> None:
        super().__init__()
        self.fields = fields
        self.enabled = pn.widgets.Checkbox(label=title)
        self.inputs = {
            name: pn.widgets.TextInput(label=field.label, placeholder=field.example, **WIDE)
            for name, field in fields.items()
        }
        self._column = column(*self.inputs.values(), visible=False)
        self._layout = column(self.enabled, self._column)
        for widget in (self.enabled, *self.inputs.values()):
            widget.param.watch(self._update_value, "value")

    def __panel__(self) -> pn.Column:
        return self._layout

    def _update_value(self, _: object) -> None:
        self._column.visible = self.enabled.value
        texts = ((name, widget.value.strip()) for name, widget in self.inputs.items())
        self.value = tuple((name, text) for name, text in texts if text and self.enabled.value)
