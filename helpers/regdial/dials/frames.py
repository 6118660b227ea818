"""Add the levels of a table's texts to the table, whichever library made it."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import polars as pl

from regdial.dials.annotator import Annotator
from regdial.errors import UserError
from regdial.reading.columns import SAMPLE_RECORDS, UnclearColumn, choose_columns


def _is_instance(value: Any, module: str, class_name: str) -> bool:
    """Test for a class of an optional library. Whoever has such a value has imported the library, so we need not."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], class_name))


def _find_text_column(names: list[Any], first_rows: list[dict], column: Any) -> Any:
    """Return the column asked for, or else the one that a file's reader would take."""
    if column is None and len(names) == 1:
        return names[0]
    if column in names:
        return column
    listed = ", ".join(map(repr, names[:20])) or "none"
    if column is not None:
        raise UserError(f"the table has no column {column!r}; give column= one of {listed}.")
    name_of = {str(name): name for name in names}
    sample = [{str(name): value for name, value in row.items()} for row in first_rows]
    try:
        found = choose_columns(sample or [dict.fromkeys(name_of, "")], "", "the table").text
        return name_of[".".join(found)]
    except (UnclearColumn, KeyError):
        raise UserError(f"the table has no clear text column; give column= one of {listed}.") from None


def _level_columns(annotator: Annotator, values: list[Any], names: list[Any], raw: bool) -> pl.DataFrame:
    """Make the new columns for a table that has `names` already. A missing text has missing levels."""
    wanted = list(annotator.names)
    if raw:
        wanted += [f"{dial}_raw" for dial in annotator.names]
    if taken := [name for name in wanted if name in names]:
        raise UserError(f"the table already has a column {taken[0]!r}, which would be lost; rename or drop it.")
    texts: list[Any] = [None if isinstance(value, float) and math.isnan(value) else value for value in values]
    if other_types := [type(text).__name__ for text in texts if not isinstance(text, str | None)]:
        cure = "name the text's column, or use str"
        raise UserError(f"annotate takes texts, and found a value of type {other_types[0]}; {cure}.")
    present = pl.Series([text is not None for text in texts], dtype=pl.Boolean)
    return annotator.annotate(texts).select(pl.when(present).then(pl.col(name)).alias(name) for name in wanted)


def _annotate_polars(frame: pl.DataFrame, annotator: Annotator, column: Any, raw: bool) -> pl.DataFrame:
    column = _find_text_column(frame.columns, frame.head(SAMPLE_RECORDS).to_dicts(), column)
    return frame.hstack(_level_columns(annotator, frame[column].to_list(), frame.columns, raw))


def _annotate_pandas(frame: Any, annotator: Annotator, column: Any, raw: bool) -> Any:
    names = list(frame.columns)
    if len(set(names)) < len(names):
        raise UserError("the table has two columns of one name; rename one.")
    column = _find_text_column(names, frame.head(SAMPLE_RECORDS).to_dict("records"), column)
    present = frame[column].notna()
    texts = frame[column].astype(object).where(present, None).tolist()
    levels = _level_columns(annotator, texts, names, raw).to_pandas()
    integer_type = "int64" if present.all() else "Int64"  # with a gap, plain integers would turn into floats
    levels = levels.astype(dict.fromkeys(annotator.names, integer_type))
    return frame.assign(**{name: levels[name].array for name in levels})


def _annotate_dataset(dataset: Any, annotator: Annotator, column: Any, raw: bool) -> Any:
    names = dataset.column_names
    table = dataset.with_format("arrow")
    column = _find_text_column(names, table[:SAMPLE_RECORDS].to_pylist(), column)
    for levels in _level_columns(annotator, table[:][column].to_pylist(), names, raw):
        dataset = dataset.add_column(levels.name, levels.to_arrow())
    return dataset


def _annotate_list(rows: Sequence[Any], annotator: Annotator, column: Any, raw: bool) -> list[dict]:
    holds_dicts = len(rows) > 0 and all(isinstance(row, dict) for row in rows)
    if not holds_dicts:
        column = column or "text"
        rows = [{column: text} for text in rows]
    names = list(dict.fromkeys(name for row in rows for name in row)) or [column]
    column = _find_text_column(names, list(rows[:SAMPLE_RECORDS]), column)
    levels = _level_columns(annotator, [row.get(column) for row in rows], names, raw)
    return [row | more for row, more in zip(rows, levels.to_dicts(), strict=True)]


def with_levels(data: Any, annotator: Annotator, column: Any = None, raw: bool = False) -> Any:
    """Copy `data`, and add a column for each dial. A list gives a list of dicts, and a Series a frame."""
    if _is_instance(data, "datasets", "DatasetDict"):
        return type(data)({name: with_levels(split, annotator, column, raw) for name, split in data.items()})
    if isinstance(data, pl.Series) or _is_instance(data, "pandas", "Series"):
        data = data.to_frame(data.name or "text")
    if isinstance(data, pl.DataFrame):
        return _annotate_polars(data, annotator, column, raw)
    if _is_instance(data, "pandas", "DataFrame"):
        return _annotate_pandas(data, annotator, column, raw)
    if _is_instance(data, "datasets", "Dataset"):
        return _annotate_dataset(data, annotator, column, raw)
    if isinstance(data, list | tuple):
        return _annotate_list(data, annotator, column, raw)
    cure = "use measure for one text" if isinstance(data, str) else "give a pandas or Polars frame, a Dataset or a list"
    raise UserError(f"annotate cannot take a {type(data).__name__}; {cure}.")
