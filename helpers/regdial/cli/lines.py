"""Write a line for each row of a frame, without a Python string for each."""

import io
import os
import sys
from collections.abc import Mapping

import polars as pl

_Json = Mapping[str, "pl.Expr | _Json"]  # an object, whose expressions give JSON values


def json_string(column: str) -> pl.Expr:
    """A column of texts as JSON strings, or null."""
    in_object = pl.struct(a=column).struct.json_encode()
    return in_object.str.strip_prefix('{"a":').str.strip_suffix("}")


def _json_pieces(members: _Json) -> list[pl.Expr]:
    pieces = []
    opening = "{"
    for name, value in members.items():
        pieces.append(pl.lit(f'{opening}"{name}": '))
        pieces += _json_pieces(value) if isinstance(value, Mapping) else [value]
        opening = ", "
    return [*pieces, pl.lit("}")]


def json_object(members: _Json) -> pl.Expr:
    """An object, spaced as `json.dumps` spaces one. Its names must need no escaping."""
    return pl.concat_str(_json_pieces(members))


def print_lines(lines: pl.Series) -> None:
    content = io.BytesIO()
    lines.to_frame().write_csv(content, include_header=False, quote_style="never", line_terminator=os.linesep)
    sys.stdout.flush()
    sys.stdout.buffer.write(content.getbuffer())
    sys.stdout.buffer.flush()
