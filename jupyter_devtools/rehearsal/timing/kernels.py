"""What an operator has to do, on whatever card. Nothing here imports torch, since the kernel's side reads it too."""

from typing import Literal, NamedTuple, TypeAlias

from jupyter_devtools.rehearsal.cuda.trace import Exchange

KernelKind: TypeAlias = Literal[
    # These do arithmetic, and count FLOPs.
    "matmul",
    "convolution",
    "attention",
    "depthwise",
    "depthwise, channels last",
    # It goes through dense tensors of one layout, 16 bytes at a time.
    "stream",
    # It works out the address of each element, as for strided or broadcast operands, and counts elements.
    "indexed",
    # The same, where neighbouring threads read far apart, as in a copy that transposes.
    "scattered",
    # It gives a block of threads to each row, as a layer norm does, and counts rows.
    "rows",
    # It looks at a window for each result, as pooling does, and counts the elements of all windows.
    "windows",
    # cuDNN's conversion between NCHW and channels last. It runs only where the convolution takes tensor cores.
    "conversion",
    # A copy between the host and the card.
    "transfer",
]

# The type of a float32 kernel that torch allows to use TF32. On a card without TF32 it is plain float32.
TF32 = "tf32"
ITEMSIZES = {"float64": 8, "float32": 4, TF32: 4, "float16": 2, "bfloat16": 2, "int8": 1}


class Product(NamedTuple):
    """`batch` products of a matrix of rows × inner with one of inner × columns."""

    batch: int
    rows: int
    columns: int
    inner: int
    # The lengths of the operands' dense lines, which decide how wide a load can be.
    lines: tuple[int, ...] = ()

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.rows * self.columns * self.inner


class CardKernel(NamedTuple):
    """One launch on the card, or `times` equal ones in a row."""

    kind: KernelKind
    # What it reads and writes.
    nbytes: float
    # FLOPs, elements or rows, as its kind says.
    amount: float = 0
    # The type of its arithmetic: a key of `ITEMSIZES`, or "" if it only moves data.
    dtype: str = ""
    product: Product | None = None
    times: int = 1

    @property
    def does_arithmetic(self) -> bool:
        return bool(self.dtype) and self.kind != "conversion"

    @property
    def operand_bytes(self) -> float:
        """About what a product reads: its bytes without those of its result."""
        if self.product is None or self.kind == "attention":
            return self.nbytes
        batch, rows, columns, *_ = self.product
        return max(self.nbytes - batch * rows * columns * ITEMSIZES[self.dtype], 0)


class Stack(NamedTuple):
    """A tensor of three or more axes, as a stack of matrices that may be transposed."""

    matrices: int
    shorter_side: int
    longer_side: int


class Work(NamedTuple):
    """What one call of an operator has to do.

    Attributes:
        operator: Its short name, such as "addmm".
        listed_tensors: For an operator on lists, how many tensors the host goes through.
        stacks: Those among its operands. By them a finding knows the operators that handle attention's scores.
        is_rough: Whether its kernels are a guess, as for a factorization, a sparse tensor or a library's operator.
        exchange: For a collective, which has no kernels, what it moves.
        python_seconds: For a library's own code between two batches, which has none either, how long that takes.
    """

    operator: str
    kernels: tuple[CardKernel, ...]
    listed_tensors: int = 0
    stacks: frozenset[Stack] = frozenset()
    is_rough: bool = False
    exchange: Exchange | None = None
    python_seconds: float = 0

    @property
    def flops(self) -> float:
        return sum(kernel.times * kernel.amount for kernel in self.kernels if kernel.does_arithmetic)

    @property
    def nbytes(self) -> float:
        return sum(kernel.times * kernel.nbytes for kernel in self.kernels)

    def in_type(self, old: str, new: str) -> "Work":
        """Return the same work with its kernels of one type in another, and their bytes scaled to match."""
        scale = ITEMSIZES[new] / ITEMSIZES[old]
        kernels = (
            kernel._replace(dtype=new, nbytes=kernel.nbytes * scale) if kernel.dtype == old else kernel
            for kernel in self.kernels
        )
        return self._replace(kernels=tuple(kernels))
