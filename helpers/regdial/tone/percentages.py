"""How a share is shown to people."""


def percent(share: float) -> str:
    """A share that is neither none nor all never reads as one of them."""
    if 0 < share < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 else f"{share:.0%}"
