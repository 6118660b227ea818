"""Add the levels of a table's texts to the table, whichever library made it."""

import sys
from typing import Any

import polars as pl

from regdial.dials.annotator import Annotator
from regdial.errors import UserError
from regdial.reading.columns import SAMPLE_RECORDS, UnclearColumn, choose_columns


def _is(value: Any, module: str, *classes: str) -> bool:
    """Whoever has such a value has imported its library, so we need not."""
    return module in sys.modules and isinstance(value, tuple(getattr(sys.modules[module], name) for name in classes))


def _text_column(names: list[Any], first_rows: list[dict], column: Any) -> Any:
    """The column asked for, or the one that a file's reader would take."""
    if column in names or (column is None and len(names) == 1):
        return names[0] if column is None else column
    listed = ", ".join(map(repr, names[:20])) or "none"
    if column is not None:
        raise UserError(f"the table has no column {column!r}; give column= one of {listed}.")
    try:
        sample = [{str(name): value for name, value in row.items()} for row in first_rows]
        found = choose_columns(sample or [dict.fromkeys(map(str, names), "")], "", "the table").text
        return {str(name): name for name in names}[".".join(found)]
    except (UnclearColumn, KeyError):
        raise UserError(f"the table has no clear text column; give column= one of {listed}.") from None


def _levels(annotator: Annotator, values: list[Any], names: list[Any], raw: bool) -> pl.DataFrame:
    """The new columns, for a table that has `names` already. A missing text has missing levels."""
    wanted = [*annotator.names, *(f"{dial}_raw" for dial in annotator.names if raw)]
    if taken := [name for name in wanted if name in names]:
        raise UserError(f"the table already has a column {taken[0]!r}, which would be lost; rename or drop it.")
    texts: list[Any] = [None if isinstance(value, float) and value != value else value for value in values]
    if odd := [type(text).__name__ for text in texts if not isinstance(text, str | None)]:
        raise UserError(
            f"annotate takes texts, and found a value of type {odd[0]}; name the text's column, or use str."
        )
    present = pl.Series([text is not None for text in texts], dtype=pl.Boolean)
    return annotator.annotate(texts).select(pl.when(present).then(pl.col(name)).alias(name) for name in wanted)


def with_levels(data: Any, annotator: Annotator, column: Any = None, raw: bool = False) -> Any:
    """A copy of `data` with a column for each dial. A list gives a list of dicts, and a Series a frame."""
    if _is(data, "datasets", "DatasetDict"):
        return type(data)({name: with_levels(split, annotator, column, raw) for name, split in data.items()})
    if isinstance(data, pl.Series) or _is(data, "pandas", "Series"):
        data = data.to_frame(data.name or "text")
    if isinstance(data, pl.DataFrame):
        texts = data[_text_column(data.columns, data.head(SAMPLE_RECORDS).to_dicts(), column)]
        return data.hstack(_levels(annotator, texts.to_list(), data.columns, raw))
    if _is(data, "pandas", "DataFrame"):
        names = list(data.columns)
        if len(set(names)) < len(names):
            raise UserError("the table has two columns of one name; rename one.")
        texts = data[_text_column(names, data.head(SAMPLE_RECORDS).to_dict("records"), column)]
        levels = _levels(annotator, texts.astype(object).where(texts.notna(), None).tolist(), names, raw).to_pandas()
        whole = "Int64" if texts.isna().any() else "int64"  # with a gap, plain integers would turn into floats
        levels = levels.astype(dict.fromkeys(annotator.names, whole))
        return data.assign(**{name: levels[name].array for name in levels})
    if _is(data, "datasets", "Dataset"):
        names, table = data.column_names, data.with_format("arrow")
        texts = table[:][_text_column(names, table[:SAMPLE_RECORDS].to_pylist(), column)]
        for new in _levels(annotator, texts.to_pylist(), names, raw):
            data = data.add_column(new.name, new.to_arrow())
        return data
    if isinstance(data, list | tuple):
        if not (data and all(isinstance(row, dict) for row in data)):
            data, column = [{column or "text": text} for text in data], column or "text"
        names = list(dict.fromkeys(name for row in data for name in row)) or [column]
        name = _text_column(names, list(data[:SAMPLE_RECORDS]), column)
        levels = _levels(annotator, [row.get(name) for row in data], names, raw)
        return [row | more for row, more in zip(data, levels.to_dicts(), strict=True)]
    cure = "use measure for one text" if isinstance(data, str) else "give a pandas or Polars frame, a Dataset or a list"
    raise UserError(f"annotate cannot take a {type(data).__name__}; {cure}.")
