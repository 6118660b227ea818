"""Run the notebooks with papermill, in this interpreter's own kernel."""

import json
import logging
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError

from ..errors import UserError
from ..files import write_text
from .folder import STAGES, STANDALONE, Run, notebook_path
from .settings import PROFILES

_OWN_MODEL = {"11": "chat", "12": "dialogue"}  # how their profiles' names begin


@contextmanager
def _own_kernel() -> Iterator[type[AsyncKernelManager]]:
    """A kernel manager that starts this interpreter, whatever `python3` kernelspec the user has."""
    start = (
        f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r})",
        "import logging; logging.getLogger('asyncio').disabled = True",  # it reports the kernel's own tasks at exit
        "from ipykernel import kernelapp; kernelapp.launch_new_instance()",
    )
    argv = [sys.executable, "-P", "-c", "; ".join(start), "-f", "{connection_file}"]
    with tempfile.TemporaryDirectory() as home:
        spec = {"argv": [*argv, "--log-level=CRITICAL"], "display_name": "Python 3", "language": "python"}
        write_text(Path(home, "python3", "kernel.json"), json.dumps(spec | {"env": {"REGDIAL_HEADLESS": "1"}}))

        class Manager(AsyncKernelManager):
            def __init__(self, **options: Any) -> None:
                super().__init__(**options, kernel_spec_manager=KernelSpecManager(kernel_dirs=[home]))

        yield Manager


def execute(name: str, folder: Path, parameters: dict[str, Any]) -> None:
    """Run one notebook with `folder` as its working directory, leaving the executed copy in `folder/notebooks`."""
    copy = (folder / "notebooks" / f"{name}.ipynb").resolve()
    copy.parent.mkdir(parents=True, exist_ok=True)
    for chatty in ("papermill", "asyncio"):  # the second would report Ctrl-C with a page of traceback
        logging.getLogger(chatty).setLevel(logging.CRITICAL)
    source = nbformat.read(notebook_path(name), as_version=4)
    try:
        with _own_kernel() as manager:
            executed = papermill.execute_notebook(
                source,
                str(copy).replace("{", "{{").replace("}", "}}"),  # papermill reads a path as a template
                parameters,
                cwd=folder,
                progress_bar=False,
                stderr_file=sys.stderr,
                kernel_manager_class=manager,
            )
    except papermill.PapermillExecutionError as error:
        if error.ename == "UserError":
            raise UserError(error.evalue) from None
        raise UserError(f"{name} stopped: {error.ename}: {error.evalue} (the traceback is in {copy})") from None
    except DeadKernelError:
        raise UserError(f"the kernel of {name} died, perhaps out of memory; the same command resumes.") from None
    for part in (executed, *executed.cells):  # local paths, clock times and widget state, which GitHub cannot render
        for key in ("papermill", "execution", "widgets"):
            part.metadata.pop(key, None)
    for output in (output for cell in executed.cells for output in cell.get("outputs", [])):
        if "application/vnd.jupyter.widget-view+json" in output.get("data", {}):
            output["data"] = {
                "text/plain": "(An interactive view. It appears when you run this notebook in JupyterLab.)"
            }
    write_text(copy, nbformat.writes(executed) + "\n")


def _run_standalone(run: Run, number: str) -> None:
    """Notebooks 11 and 12 train a model of their own. From a run of another kind, that happens in a folder within."""
    if (kind := _OWN_MODEL.get(number)) and not run.profile.startswith(kind):
        profile = f"{kind}-{run.profile}" if f"{kind}-{run.profile}" in PROFILES else kind
        if run.profile not in ("smoke", "quick", "reference"):
            raise UserError(f"notebook {number} has no {run.profile} size; choose one of the {kind} profiles.")
        absolute = {key: run.request[key]["path"] for key in ("base", "chats", "terms") if run.request.get(key)}
        run = Run.open(
            profile,
            run / kind,
            run.data,
            run.column,
            {"base": PROFILES[profile].base} | run.request["overrides"] | absolute,
        )
    print(f"{STANDALONE[number]}: running in {run.folder}", flush=True)
    execute(STANDALONE[number], run.folder, {"OUT": "."} | ({} if number in ("10", "13") else {"PROFILE": run.profile}))


def _run_dialogue(run: Run, only: Sequence[str]) -> None:
    """Notebook 12 does it all. `04` alone prepares the conversations, which is what the relay asks for."""
    if unfit := set(only) - {"04", "12", "13"}:
        raise UserError(f"notebook {min(unfit)} has no part in a dialogue run; use --only 12, or another profile.")
    with run.lock("series"):
        if "04" in only:
            from ..gru.lanes import prepare

            prepare(run)
        for number in sorted(set(only or ["12"]) - {"04"}):
            _run_standalone(run, number)


def run_series(run: Run, only: Sequence[str] = ()) -> None:
    """Run every stage that is not done; or those in `only`, done or not, and first any whose output they lack."""
    if run.settings.dialogue:
        return _run_dialogue(run, only)
    if run.base and not run.done("04"):
        from ..llama.finding import check_base

        check_base(run.base)

    def run_stage(stage: str) -> None:
        for path in STAGES[stage].reads:
            while first := run.lacks(path):
                run_stage(first)
        name, started = STAGES[stage].notebook, time.monotonic()
        print(f"{name}: running", flush=True)
        run.notice_edits(stage)
        execute(name, run.folder, {"PROFILE": run.profile, "OUT": "."})
        if not run.done(stage):
            raise UserError(f"{name} ended before its last cell; see {run / 'notebooks'}.")
        print(f"{name}: done in {time.monotonic() - started:.0f} s", flush=True)

    with run.lock("series"):
        for stage in [stage for stage in STAGES if stage in only or not only]:
            if only or not run.done(stage):
                run_stage(stage)
            else:
                print(f"{STAGES[stage].notebook}: up to date", flush=True)
    for number in [number for number in STANDALONE if number in only]:
        _run_standalone(run, number)
