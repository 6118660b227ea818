"""The measurements behind a batch of rewrites, which comes back to the same texts several times."""

from collections.abc import Iterable

from regdial.dials.annotator import Annotator, Measurement


class Measurements(dict[str, Measurement]):
    """Any text's measurement, without evidence. One that was not added is measured alone, which is slower."""

    def __init__(self, annotator: Annotator) -> None:
        super().__init__()
        self.annotator = annotator

    def __missing__(self, text: str) -> Measurement:
        self.add([text])
        return self[text]

    def add(self, texts: Iterable[str]) -> None:
        """Measure, in one batch, texts that will soon be asked for."""
        new = [text for text in dict.fromkeys(texts) if text not in self]
        self.update(zip(new, self.annotator.measure_all(new), strict=True))
