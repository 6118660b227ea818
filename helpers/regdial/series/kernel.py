"""Run one notebook with papermill, in this interpreter's own kernel, and show what it is doing meanwhile."""

import json
import logging
import re
import sys
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError

from regdial.errors import UserError, printable
from regdial.files import write_text
from regdial.places import notebook_path
from regdial.redaction import redact
from regdial.status import STATUS_FILE, StatusLine, format_duration

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def _own_kernel(home: Path) -> type[AsyncKernelManager]:
    """A kernel manager that starts this interpreter, whatever `python3` kernelspec the user has."""
    start = (
        f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r})",
        "import logging; logging.getLogger('asyncio').disabled = True",  # it reports the kernel's own tasks at exit
        "from ipykernel import kernelapp; kernelapp.launch_new_instance()",
    )
    argv = [sys.executable, "-P", "-c", "; ".join(start), "-f", "{connection_file}"]
    spec = {"argv": [*argv, "--log-level=CRITICAL"], "display_name": "Python 3", "language": "python"}
    env = {"REGDIAL_HEADLESS": "1", STATUS_FILE: str(home / "status")}
    write_text(home / "python3/kernel.json", json.dumps(spec | {"env": env}))

    class Manager(AsyncKernelManager):
        def __init__(self, **options: Any) -> None:
            super().__init__(**options, kernel_spec_manager=KernelSpecManager(kernel_dirs=[str(home)]))

    return Manager


class _Watcher(threading.Thread):
    """Shows the kernel's status line, or else the time so far. papermill writes the kernel's notices to it."""

    def __init__(self, name: str, status: Path) -> None:
        super().__init__(name=name, daemon=True)
        self._status = status
        self._line = StatusLine()
        self._over = threading.Event()
        self._drawing = threading.Lock()
        status.touch()
        self.start()

    def run(self) -> None:
        started = time.monotonic()
        while not self._over.wait(1):
            status = self._status.read_text(encoding="utf-8", errors="replace")
            if not status:
                status = f"{format_duration(time.monotonic() - started)} so far"
            with self._drawing:
                self._line.show(f"{self.name}: {status}")

    def write(self, text: str) -> None:
        with self._drawing:
            self._line.close()
            sys.stderr.write(text)

    def flush(self) -> None:
        sys.stderr.flush()

    def close(self) -> None:
        self._over.set()
        self.join()
        self._line.close()


def _strip_volatile(executed: Any) -> None:
    """Take out local paths, clock times, and the state of widgets, which GitHub cannot render."""
    for part in (executed, *executed.cells):
        for key in ("papermill", "execution", "widgets"):
            part.metadata.pop(key, None)
    outputs = [output for cell in executed.cells for output in cell.get("outputs", [])]
    for output in outputs:
        if "application/vnd.jupyter.widget-view+json" in output.get("data", {}):
            stand_in = "(An interactive view. It appears when you run this notebook in JupyterLab.)"
            output["data"] = {"text/plain": stand_in}


def execute(name: str, folder: Path, parameters: dict[str, Any]) -> None:
    """Run one notebook with `folder` as its working directory, leaving the executed copy in `folder/notebooks`.

    A notebook that refuses its input leaves the earlier copy as it was. One that crashes prints its traceback, since
    a log may be all that is kept of the machine.
    """
    copy = (folder / "notebooks" / f"{name}.ipynb").resolve()
    folder.mkdir(parents=True, exist_ok=True)
    for chatty in ("papermill", "asyncio"):  # the second would report Ctrl-C with a page of traceback
        logging.getLogger(chatty).setLevel(logging.CRITICAL)
    source = nbformat.read(notebook_path(name), as_version=4)
    with tempfile.TemporaryDirectory() as home, closing(_Watcher(name, Path(home, "status"))) as watcher:
        scratch = Path(home, "executed.ipynb")
        try:
            executed = papermill.execute_notebook(
                source,
                scratch,
                parameters,
                cwd=folder,
                progress_bar=False,
                stderr_file=watcher,
                kernel_manager_class=_own_kernel(Path(home)),
            )
        except papermill.PapermillExecutionError as error:
            if error.ename == "UserError":
                raise UserError(redact(error.evalue)) from None
            traceback = _COLOUR.sub("", "\n".join(error.traceback))
            print(printable(redact(traceback)), file=watcher, flush=True)
            write_text(copy, redact(scratch.read_text(encoding="utf-8")))
            message = f"{name} stopped: {error.ename}: {error.evalue} (see the traceback above)"
            raise UserError(redact(message)) from None
        except DeadKernelError:
            raise UserError(f"the kernel of {name} died, perhaps out of memory; the same command resumes.") from None
    _strip_volatile(executed)
    write_text(copy, nbformat.writes(executed) + "\n")
