"""The dialogue profiles' rows in `regdial check`. A token is a character here."""

from dataclasses import replace

import numpy as np

from regdial.checkup.forecast import Trial, forecast
from regdial.checkup.result import CheckResult
from regdial.gru.alphabet import SYMBOLS
from regdial.gru.backends import gru_learner, gru_plan
from regdial.gru.folder import GruShape
from regdial.settings import Settings
from regdial.settings.tracks import GRU
from regdial.tokens.loader import Batch
from regdial.training import devices

_WINDOW = 64  # characters timed at once; a GRU's cost for each hardly depends on how many follow


def _trial(settings: Settings) -> Trial:
    plan = gru_plan(settings)
    parameters = GruShape.of(settings).parameters
    short = replace(settings, context=min(settings.context, _WINDOW))

    def batch(windows: int) -> Batch:
        ids = np.random.RandomState(0).randint(len(SYMBOLS), size=(short.batch, windows * short.context + 1))
        return Batch(ids[:, :-1], ids[:, 1:], np.zeros_like(ids[:, 1:], dtype=bool))

    return Trial(parameters, 6 * parameters, short.batch * short.context, lambda: gru_learner(short, plan), batch)


def speed(settings: Settings, seconds: float) -> CheckResult:
    if devices.device_type(settings) not in GRU.devices:
        return CheckResult("skipped", "the GRU does not train on a TPU.")
    return forecast(GRU, _trial, settings, seconds)
