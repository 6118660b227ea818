"""The matrix product, as a command: which of its kernels, over which strides."""

from typing import NamedTuple

from regdial.gru.vulkan.commands import Buffer, Dispatch
from regdial.gru.vulkan.device import Gpu
from regdial.gru.vulkan.spirv import COOPERATIVE

TILES = {"product": (256, 32), "product_naive": (64, 1)}  # the most columns and rows of a workgroup
_PARTS = {"product": 4, "product_naive": 1, "step": 3, "step_backward": 4}  # as each kernel defines it
_SUBGROUPS = 4  # of a cooperative workgroup
_BUSY = 2**14  # threads that keep a GPU busy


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


def _blocks(count: int, size: int) -> int:
    return -(-count // size)


def multiplying(
    device: Gpu, kernel: str, a: Matrix, b: Matrix, sizes: tuple, buffers: tuple, moved: int, scale: float = 0.0
) -> Dispatch:
    """A kernel that starts with the product `a b`. `sizes`, `buffers` and `moved` bytes are those of its own end.

    With a `scale`, both factors may be rounded to fp16, `a` after it is multiplied by that. They are if the device has
    cooperative matrices, and there are rows enough to fill half a tile.
    """
    units, tile = _blocks(b.columns, _PARTS[kernel]), device.tile
    constants: tuple[int, ...]
    if kernel == "product_naive":
        block, constants = TILES[kernel], ()
    elif scale and tile and 2 * a.rows > tile.rows:
        rows = tile.rows * (2 if a.rows * units >= 16 * _BUSY else 1)
        kernel, block = kernel + COOPERATIVE, (tile.columns, rows)
        constants = _SUBGROUPS * device.subgroup, _SUBGROUPS, rows, *tile
    else:
        rows = _rows_per_thread(device, a.rows, units)
        deep, wide = b.rows % 4 == 0, b.columns % 4 == 0 and _PARTS[kernel] == 4
        fours = deep and not a.turned and a.start % 4 == 0, deep and b.turned, wide and not b.turned
        block, constants = (64, rows), (rows, min(rows, device.subgroup, 8), *fours)
    shared = a.rows, b.columns, a.columns, units, a.start, *a.strides, *b.strides, float(scale)
    moved += a.columns * (4 * a.rows + (2 if b.half else 4) * b.columns)
    buffers = a.buffer, b.buffer, *buffers
    return device.dispatch(kernel, shared + sizes, buffers, (units, a.rows), b.half, block, constants, moved)


def _rows_per_thread(device: Gpu, rows: int, units: int) -> int:
    """More rows save loads, but leave fewer threads. A CPU pays mostly for loads, and a GPU for idle threads."""
    if device.software:
        return 32 if rows > 16 else 8 if rows > 2 else 1
    return next((count for count in (16, 4) if rows * units >= count * _BUSY), 1)


def product(
    device: Gpu, a: Matrix, b: Matrix, c: Buffer, add: bool = False, kernel: str = "", scale: float = 0.0
) -> Dispatch:
    """`c = a b`, or with `add`, `c += a b`. Only `b` may be in fp16, and only `a` may be a part."""
    assert a.columns == b.rows and not (a.half or b.start)
    return multiplying(device, kernel or "product", a, b, (add,), (c,), 4 * a.rows * b.columns, scale)
