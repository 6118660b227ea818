"""Roughly how long a stage takes, so that a notebook can say so before it runs others."""

from pathlib import Path
from typing import NamedTuple

from regdial.runs.folder import Run
from regdial.runs.stamps import size_in_bytes
from regdial.tracks import shape_of

SESSION_SECONDS = 12 * 3600  # the longest that Kaggle runs a notebook
T4_PARAMETER_TOKENS_A_SECOND = 125_851_392 * 14_000  # a published 125M run, on two T4s
_CPU_PARAMETER_TOKENS_A_SECOND = 2.4e6 * 3.7e6 / 540  # our `quick` run, on two cores
_DOCUMENTS_A_SECOND = 4000  # in each of notebooks 01 and 04
_DOCUMENT_BYTES = 100
_BASE_PARAMETERS = 135e6  # of the usual base; asking for another's would mean a download
_NOTEBOOK_SECONDS = 15
_REQUEST_SECONDS = 0.5  # in notebook 07


class Seconds(NamedTuple):
    on_cpu: float  # two cores
    on_gpu: float  # two T4s


def _count_documents(run: Run) -> float:
    """About how many documents the run reads."""
    most = run.settings.documents
    own = sum(size_in_bytes(Path(name)) for name in run.data) / _DOCUMENT_BYTES
    if own and most:
        return min(own, most)
    return own or most


def stage_seconds(run: Run, stage: str) -> Seconds:
    """How long `stage` may take."""
    settings = run.settings
    if stage == "06":
        parameters = _BASE_PARAMETERS if run.base else shape_of(settings).parameters
        work = parameters * settings.total_steps * settings.step_tokens
        return Seconds(
            on_cpu=_NOTEBOOK_SECONDS + work / _CPU_PARAMETER_TOKENS_A_SECOND,
            on_gpu=_NOTEBOOK_SECONDS + work / T4_PARAMETER_TOKENS_A_SECOND,
        )
    seconds: float = _NOTEBOOK_SECONDS
    if stage in ("01", "04"):
        seconds += _count_documents(run) / _DOCUMENTS_A_SECOND
    elif stage == "07":
        seconds += settings.requests * _REQUEST_SECONDS
    return Seconds(on_cpu=seconds, on_gpu=seconds)


def in_round_words(seconds: float) -> str:
    """A duration in round words, such as "12 minutes"."""
    if seconds < 90:
        return "a minute"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} minutes"
    return f"{seconds / 3600:,.0f} hours"
