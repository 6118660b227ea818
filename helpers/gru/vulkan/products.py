"""The matrix product, as a command: which of its kernels, over which strides."""

from typing import NamedTuple

from .device import Buffer, Dispatch, Gpu

TILES = {"product": (64, 32), "product_naive": (64, 1)}  # the columns and rows of a workgroup
_FEWEST_ROWS = 5  # with fewer, most of a tile would be wasted


class Matrix(NamedTuple):
    """Rows of `columns` numbers in a buffer, from `start` on. `T` is its transpose, and moves nothing."""

    buffer: Buffer
    rows: int
    columns: int
    half: bool = False
    start: int = 0
    turned: bool = False

    @property
    def T(self) -> "Matrix":
        return self._replace(rows=self.columns, columns=self.rows, turned=not self.turned)

    @property
    def strides(self) -> tuple[int, int]:
        return (1, self.rows) if self.turned else (self.columns, 1)

    def part(self, first: int, rows: int) -> "Matrix":
        return self._replace(rows=rows, start=first * self.columns)


def product(device: Gpu, a: Matrix, b: Matrix, c: Buffer, add: bool = False, kernel: str = "") -> Dispatch:
    """`c = a b`, or with `add`, `c += a b`. Only `b` may be in fp16, and only `a` may be a part."""
    assert a.columns == b.rows and not (a.half or b.start)
    kernel = kernel or ("product" if a.rows >= _FEWEST_ROWS else "product_naive")
    sizes = a.rows, b.columns, a.columns, add, a.start, *a.strides, *b.strides
    return device.dispatch(kernel, sizes, (a.buffer, b.buffer, c), (b.columns, a.rows), b.half, TILES[kernel])
