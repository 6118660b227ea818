"""The matrix product, as a command: which of its kernels, over which strides."""

import math
from typing import NamedTuple

from regdial.gru.vulkan.commands import Buffer, Dispatch
from regdial.gru.vulkan.device import Gpu
from regdial.gru.vulkan.spirv import COOPERATIVE

TILES = {"product": (256, 32), "product_naive": (64, 1)}  # the most columns and rows of a workgroup
_PARTS = {"product": 4, "product_naive": 1, "step": 3, "step_backward": 4}  # columns of a thread, as in each kernel
_SUBGROUPS = 4  # of a cooperative workgroup
_BUSY = 2**14  # threads that keep a GPU busy


class Matrix(NamedTuple):
    """Rows of `columns` numbers in a buffer, from `start` on. `T` is its transpose, and moves nothing."""

    buffer: Buffer
    rows: int
    columns: int
    half: bool = False
    start: int = 0
    transposed: bool = False

    @property
    def T(self) -> "Matrix":
        return self._replace(rows=self.columns, columns=self.rows, transposed=not self.transposed)

    @property
    def strides(self) -> tuple[int, int]:
        return (1, self.rows) if self.transposed else (self.columns, 1)

    def part(self, first: int, rows: int) -> "Matrix":
        return self._replace(rows=rows, start=first * self.columns)


class _Launch(NamedTuple):
    """Which kernel runs a product, the columns and rows of a workgroup, and the specialization constants."""

    kernel: str
    block: tuple[int, int]
    constants: tuple[int, ...]


def _rows_per_thread(device: Gpu, rows: int, units: int) -> int:
    """More rows save loads, but leave fewer threads. A CPU pays mostly for loads, and a GPU for idle threads."""
    if device.software:
        if rows > 16:
            return 32
        return 8 if rows > 2 else 1
    for count in (16, 4):
        if rows * units >= count * _BUSY:
            return count
    return 1


def _choose_launch(device: Gpu, kernel: str, a: Matrix, b: Matrix, units: int, may_round: bool) -> _Launch:
    if kernel == "product_naive":
        return _Launch(kernel, TILES[kernel], ())

    tile = device.tile
    if may_round and tile and 2 * a.rows > tile.rows:
        is_large = a.rows * units >= 16 * _BUSY
        rows = 2 * tile.rows if is_large else tile.rows
        threads = _SUBGROUPS * device.subgroup
        return _Launch(kernel + COOPERATIVE, (tile.columns, rows), (threads, _SUBGROUPS, rows, *tile))

    rows = _rows_per_thread(device, a.rows, units)
    shared_rows = min(rows, device.subgroup, 8)
    # Where memory is laid out for it, four numbers are loaded at once.
    depth_in_fours = b.rows % 4 == 0
    a_along_depth = depth_in_fours and not a.transposed and a.start % 4 == 0
    b_along_depth = depth_in_fours and b.transposed
    b_along_columns = b.columns % 4 == 0 and _PARTS[kernel] == 4 and not b.transposed
    return _Launch(kernel, (64, rows), (rows, shared_rows, a_along_depth, b_along_depth, b_along_columns))


def fused_product(
    device: Gpu,
    kernel: str,
    a: Matrix,
    b: Matrix,
    push_constants: tuple,
    buffers: tuple,
    bytes_moved: int,
    scale: float = 0.0,
) -> Dispatch:
    """A kernel that starts with the product `a b`.

    `push_constants`, `buffers` and `bytes_moved` are those of what it does next.

    With a `scale`, both factors may be rounded to fp16, `a` after it is multiplied by that. They are if the device has
    cooperative matrices, and there are rows enough to fill half a tile.
    """
    units = math.ceil(b.columns / _PARTS[kernel])
    launch = _choose_launch(device, kernel, a, b, units, may_round=scale != 0)
    product_push_constants = (a.rows, b.columns, a.columns, units, a.start, *a.strides, *b.strides, float(scale))
    b_item_bytes = 2 if b.half else 4
    factor_bytes = a.columns * (4 * a.rows + b_item_bytes * b.columns)
    return device.dispatch(
        launch.kernel,
        product_push_constants + push_constants,
        (a.buffer, b.buffer, *buffers),
        threads=(units, a.rows),
        half=b.half,
        block=launch.block,
        constants=launch.constants,
        bytes_moved=factor_bytes + bytes_moved,
    )


def product(
    device: Gpu, a: Matrix, b: Matrix, c: Buffer, add: bool = False, kernel: str = "product", scale: float = 0.0
) -> Dispatch:
    """`c = a b`, or with `add`, `c += a b`. Only `b` may be in fp16, and only `a` may be a part."""
    assert a.columns == b.rows and not (a.half or b.start)
    return fused_product(device, kernel, a, b, (add,), (c,), 4 * a.rows * b.columns, scale)
