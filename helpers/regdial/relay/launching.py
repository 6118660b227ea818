"""What the tick needs to know of a place where sessions run."""

import math
import os
from collections.abc import Sequence

from regdial.errors import UserError
from regdial.relay.ledger import Quota
from regdial.relay.state import Job, Relay, State


class Refused(UserError):
    """The platform did not start the session."""


class Busy(Refused):
    """The platform is out of quota or slots for now."""


class Platform:
    """A place where sessions run. Making this object contacts nothing."""

    name: str
    jobs: Sequence[Job] = ("train",)
    device = "cuda"  # what a session there must find before it claims the lease
    limit_seconds = 12 * 3600.0
    weekly_hours = math.inf
    grace_seconds = 600.0  # until `ended` can be believed
    caution = ""  # printed by `start`
    packed = False  # whether its sessions are packed notebooks, which need the package's data in the store

    def check(self) -> None:
        """Raise UserError unless the client and the credentials are there."""

    def set_up(self, relay: Relay, state: State) -> None:
        """Put in place whatever its sessions need beyond their notebook."""

    def quota(self) -> Quota | None:
        """The platform's own count of this week's hours, if it gives one."""
        return None

    def obstacle(self) -> str | None:
        """Why this tick cannot launch here."""
        return None

    def launch(self, store: str, state: State, session: str, seconds: float) -> None:
        """Start a session of at most `seconds`. Raises Refused, or Unavailable if it may have started."""
        raise NotImplementedError

    def ended(self, state: State, session: str) -> str | None:
        """How a launched session ended, or `None` if it may still be queued or running."""
        raise NotImplementedError


def token_to_copy() -> str:
    """The Hub token that another machine may be given: HF_TOKEN, and never one that `hf auth login` has stored."""
    token = os.environ.get("HF_TOKEN", "").strip()
    cure = "make one for the store alone at huggingface.co/settings/tokens, and set HF_TOKEN to it"
    if not token:
        raise Refused(f"sessions need a copy of a Hub token, and your `hf auth login` is never copied; {cure}.")
    if token.startswith("hf_oauth_"):
        raise Refused(f"a browser login's token covers your whole account and expires within 30 days; {cure}.")
    return token
