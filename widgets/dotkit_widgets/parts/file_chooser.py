"""File input: the example, an upload, or a file under the working directory."""

import os
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

import panel as pn
import param

from dotkit_widgets.parts.data_sources import LocalFile, NotebookData, Source, Upload
from dotkit_widgets.parts.layout import WIDE, column

SERVED_UPLOAD_MB = 150
NOTEBOOK_UPLOAD_MB = 7  # Jupyter drops the connection at 10 MiB of base64.
_MAX_DIRECTORIES, _MAX_FILES = 2000, 500


class UploadButton(pn.reactive.ReactiveHTML):
    """A file input that, unlike Panel's, does not send a file larger than ``limit`` bytes."""

    accept = param.String()
    limit = param.Integer()
    sent = param.Dict({})

    _template = """<input id="chooser" type="file" accept="${accept}" aria-label="Upload a file"
        style="width: 100%" onchange="${script('send')}"></input>"""
    _scripts: ClassVar = {
        "send": """
            const [file] = chooser.files, reader = new FileReader()
            const send = (content) => { data.sent = {name: file.name, content, at: Date.now()} }
            reader.onload = () => send(reader.result.split(",")[1] ?? "")
            if (file?.size > data.limit) send(null)
            else if (file) reader.readAsDataURL(file)
            chooser.value = ""  // Allows selecting the same file again after it was edited.
        """
    }


class FileChooser(pn.viewable.Viewer):
    """A list of files and an upload button.

    ``value`` is a `Source`. It starts as ``notebook_data`` if that is passed, and otherwise as
    None, which is listed as ``default``. ``patterns`` are lower-case globs, such as ``*.nii.gz``.
    """

    value = param.Parameter()

    def __init__(
        self,
        label: str,
        patterns: Sequence[str],
        notebook_data: Any = None,
        default: str = "Simulated example",
    ) -> None:
        root = Path.cwd().resolve()
        self._options: dict[str, Source] = (
            {} if notebook_data is None else {NotebookData.name: NotebookData(notebook_data)}
        )
        self._options |= {default: None} | {
            n: LocalFile(root, n) for n in _list_files(root, patterns)
        }
        self._choices = dict(self._options)
        super().__init__(value=next(iter(self._options.values())))
        self._limit_mb = SERVED_UPLOAD_MB if pn.state.curdoc else NOTEBOOK_UPLOAD_MB
        self.select = pn.widgets.Select(label=label, options=list(self._options), **WIDE)
        suffixes = ",".join(pattern[pattern.index(".") :] for pattern in patterns)
        self.upload = UploadButton(
            margin=(5, 10), accept=suffixes, limit=self._limit_mb * 10**6, **WIDE
        )
        self.select.param.watch(self._on_select, "value")
        self.upload.param.watch(self._on_upload, "sent")

    def __panel__(self) -> pn.Column:
        return column(self.select, self.upload)

    def _on_select(self, _: object) -> None:
        self.value = self._choices[self.select.value]

    def _on_upload(self, event: param.parameterized.Event) -> None:
        upload = Upload(event.new["name"], event.new["content"], self._limit_mb)
        label = f"{upload.name} (uploaded)"
        self._choices = self._options | {label: upload}  # Only the latest upload is kept.
        is_same_label = self.select.value == label
        self.select.param.update(options=list(self._choices), value=label)
        if is_same_label:
            self.value = upload


def _list_files(root: Path, patterns: Sequence[str]) -> list[str]:
    paths = []
    for directory, children, names in islice(os.walk(root), _MAX_DIRECTORIES):
        children[:] = sorted(child for child in children if not child.startswith("."))
        matches = (name for name in names if any(fnmatchcase(name.lower(), p) for p in patterns))
        paths += [Path(directory, name).relative_to(root).as_posix() for name in sorted(matches)]
    return paths[:_MAX_FILES]
