"""Operating the controls of any dashboard."""

import asyncio

import panel as pn

import dotkit_widgets as dw
from dotkit_widgets.parts.file_chooser import FileChooser

widgets = pn.widgets
# Its other values take the same path for far longer.
ONLY_FIRST_VALUE = ("Photons",)


def find_components(app, kind):
    """The dashboard's attributes and laid-out pieces of a type."""
    pieces = [*app.__panel__().select(), *vars(app).values()]
    return list(
        {id(component): component for component in pieces if isinstance(component, kind)}.values()
    )


def find_file_choosers(app):
    return find_components(app, FileChooser)


def list_values(widget):
    """Return all values that a user can give a widget, in order."""
    if isinstance(widget, widgets.Checkbox | widgets.Toggle | widgets.Switch):
        return [False, True]
    if isinstance(widget, widgets.Select | widgets.RadioButtonGroup | widgets.DiscreteSlider):
        return widget.values
    if isinstance(widget, widgets.IntSlider | widgets.FloatSlider | widgets.Player):
        steps = int((widget.end - widget.start) / widget.step + 1e-9)
        return [min(widget.start + step * widget.step, widget.end) for step in range(steps + 1)]
    if isinstance(widget, widgets.FloatInput):
        return [widget.start + step * widget.step for step in (0, 1, 10)] + [widget.end]
    if isinstance(widget, widgets.TextInput):
        return [widget.value, widget.value.upper()]
    return []


def get_main_input(app):
    """The name and widget of the first slider that feeds ``compute``, or else of the first list."""
    input_widgets = {name: component.owner for name, component in app._inputs.items()}
    for kind in (widgets.IntSlider | widgets.FloatSlider, widgets.Select):
        for name, widget in input_widgets.items():
            if isinstance(widget, kind):
                return name, widget
    raise AssertionError("The dashboard has no slider or list among its inputs.")


def set_all_controls(app, choose):
    """Set every widget and tab, and click buttons and cortices, by ``choose(values)``."""
    for widget in find_components(app, widgets.Widget):
        if options := list_values(widget):
            widget.value = choose(
                options[:1] if widget.label.startswith(ONLY_FIRST_VALUE) else options
            )
        elif isinstance(widget, widgets.Button) and choose([False, True]):
            widget.clicks += 1
    for tabs in find_components(app, pn.Tabs):
        tabs.active = choose(range(len(tabs)))
    for view in find_components(app, dw.CortexView):
        vertices = view._meshes.field.get("vertices", [0])
        view._meshes.vertex = int(choose([0, *vertices, len(view.surface.vertices) - 1]))


def record_computations(app):
    """Lists that fill with the inputs of each computation, and with what each one raised."""
    calls, errors = [], []
    compute, on_done = app.compute, app._worker._on_done

    def compute_and_record(**values):
        calls.append(values)
        return compute(**values)

    def record_error(*arguments):
        try:
            on_done(*arguments)
        except Exception as error:
            errors.append(error)

    app.compute, app._worker._on_done = compute_and_record, record_error
    return calls, errors


def get_inputs(app):
    return app._create_computation().inputs


async def wait_until(condition, timeout=240):
    async with asyncio.timeout(timeout):
        while not condition():
            await asyncio.sleep(0.01)


async def wait_until_idle(app):
    await wait_until(lambda: not app._worker._is_running)
