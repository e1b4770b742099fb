"""
6. A first kernel
=================

**Goal:** turn a loop nest into a CUDA kernel, launch it, and know which thread computes which output.

No output of a convolution depends on another, so all of them can be computed at once. The one idea of this
lesson is that the loops over the outputs *disappear*. You write the body for one output, and the GPU runs a
copy of it for each.

You need no GPU. Without one, the same source runs on an emulator, which needs only a C++ compiler.
"""

# %%
# The loops
# ---------
# To keep the indices few, take one image with one channel, a square filter and no padding.

import matplotlib.pyplot as plt
import numpy as np

import kernels_cu
from kernels_cu.course import Machine, show_diff, show_source
from refconv.testing import assert_conv


def conv_loops(x: np.ndarray, w: np.ndarray) -> np.ndarray:
    taps = len(w)
    y = np.zeros((x.shape[0] - taps + 1, x.shape[1] - taps + 1), x.dtype)
    for row, column in np.ndindex(y.shape):  # these two loops will become threads
        for r, s in np.ndindex(taps, taps):  # these two will stay
            y[row, column] += x[row + r, column + s] * w[r, s]
    return y


rng = np.random.default_rng(0)
x = rng.standard_normal((9, 12), np.float32)
w = rng.standard_normal((3, 3), np.float32)
rows, columns = conv_loops(x, w).shape
print(f"y has {rows} rows and {columns} columns")

# %%
# Threads, blocks and the grid
# ----------------------------
# A *kernel* is a C++ function that runs on the GPU. To *launch* it is to start many copies of it, called
# *threads*. They all get the same arguments, and differ only in a few built-in variables.
#
# Threads come in equal *blocks* of at most 1,024, and the blocks form the *grid*. A thread knows its place in
# its block, ``threadIdx``, its block's place in the grid, ``blockIdx``, and the size of a block,
# ``blockDim``. Each has the fields ``.x``, ``.y`` and ``.z``. We let ``.x`` run along the columns, so
#
# .. code-block:: cuda
#
#    column = blockIdx.x * blockDim.x + threadIdx.x;
#
# With blocks 4 threads wide, thread 1 of block 2 gets column ``2 * 4 + 1 = 9``.
#
# A grid holds only whole blocks, so we round up, and some threads have no output. Notice the order of the
# sizes: CUDA writes ``(x, y)``, which is (columns, rows), the opposite of a NumPy shape.


def grid_for(rows: int, columns: int, block: tuple[int, int]) -> tuple[int, int]:
    return (columns + block[0] - 1) // block[0], (rows + block[1] - 1) // block[1]


block = (4, 4)
grid = grid_for(rows, columns, block)

figure, axes = plt.subplots(figsize=(7, 5.8), layout="constrained")
for block_x, block_y in np.ndindex(grid):
    left, top = block_x * block[0], block_y * block[1]
    for thread_x, thread_y in np.ndindex(block):
        row, column = top + thread_y, left + thread_x
        has_output = row < rows and column < columns
        look = {"facecolor": "#bcd9f2"} if has_output else {"facecolor": "white", "hatch": "///"}
        axes.add_patch(plt.Rectangle((column - 0.5, row - 0.5), 1, 1, edgecolor="0.7", **look))
        axes.text(column, row, f"{thread_x},{thread_y}", ha="center", va="center", fontsize=10)
    axes.add_patch(plt.Rectangle((left - 0.5, top - 0.5), *block, fill=False, linewidth=2.5, zorder=2))
    label, box = f"blockIdx {block_x},{block_y}", {"color": "black", "pad": 1.5}
    axes.text(left + 1.5, top - 0.5, label, ha="center", va="center", color="white", bbox=box)
axes.set(xlim=(-0.6, grid[0] * block[0] - 0.4), ylim=(grid[1] * block[1] - 0.4, -0.9))
axes.set(xticks=range(grid[0] * block[0]), yticks=range(grid[1] * block[1]))
axes.set(xlabel="column of y", ylabel="row of y", title="One cell for each thread, with its threadIdx x,y")
keys = [
    plt.Rectangle((0, 0), 1, 1, edgecolor="0.7", facecolor="#bcd9f2", label="computes this output"),
    plt.Rectangle((0, 0), 1, 1, edgecolor="0.7", facecolor="white", hatch="///", label="has no output"),
]
figure.legend(handles=keys, loc="outside lower center", ncols=2, frameon=False)
plt.show()

# %%
# The kernel
# ----------
# ``__global__`` marks a function as a kernel. It returns nothing, so the caller passes in ``y`` for it to
# fill. An array arrives as a bare pointer, with no shape. We pass the sizes too, and flatten the indices
# ourselves: in an array that is ``width`` wide, element ``[i, j]`` is number ``i * width + j``.

SOURCE = """
extern "C" __global__ void conv(const float* x, const float* w, float* y,
                                int rows, int columns, int taps) {
  const int column = blockIdx.x * blockDim.x + threadIdx.x;
  const int row = blockIdx.y * blockDim.y + threadIdx.y;
  if (row >= rows || column >= columns) return;

  const int width = columns + taps - 1;  // of x
  float sum = 0;
  for (int r = 0; r < taps; ++r) {
    for (int s = 0; s < taps; ++s) {
      sum += x[(row + r) * width + column + s] * w[r * taps + s];
    }
  }
  y[row * columns + column] = sum;
}
"""
show_source(SOURCE)

# %%
# Launch it with CuPy
# -------------------
# CuPy is NumPy for the GPU. The GPU, or *device*, has memory of its own, so the operands are copied there
# and the result is copied back to the CPU, the *host*. ``cupy.RawKernel`` compiles the source at its first
# launch, and is called with the grid, the block and the arguments.
#
# The oracle expects axes for the batch and the channels, which ``[None, None]`` adds.

machine = Machine()
if machine.is_gpu:
    import cupy

    cupy_kernel = cupy.RawKernel(SOURCE, "conv")
    y_device = cupy.empty((rows, columns), cupy.float32)
    sizes = (np.int32(rows), np.int32(columns), np.int32(len(w)))
    cupy_kernel(grid, block, (cupy.asarray(x), cupy.asarray(w), y_device, *sizes))
    y = y_device.get()  # A launch returns at once. This waits for the kernel, and then copies.
    error = assert_conv(y[None, None], x[None, None], w[None, None])
    print(f"cupy.RawKernel on {machine}: error {error:.2f} of the bound")
else:
    print("There is no GPU here, so this cell launched nothing. The launches below run anywhere.")

# %%
# Two things in that cell catch most beginners.
#
# **The name.** C++ renames a function so that the name also spells its parameter types. ``extern "C"`` turns
# that off. Without it the source still compiles, but CuPy cannot find ``conv`` in the result.
#
# **The types.** CuPy does not compare your arguments with the kernel's parameters. It just copies their
# bytes. A Python ``int`` or ``float`` goes as 8 bytes, while C's ``int`` and ``float`` have 4, which is why
# we wrote ``np.int32``. The same goes for arrays, and NumPy's default is float64. There is no error, only
# other numbers. Here is what a ``float*`` sees in an array of float64:

print(np.array([1.0, 2.0, 3.0]).view(np.float32))

# %%
# Launch it anywhere
# ------------------
# ``kernels_cu.RawKernel`` takes the same source and the same call. It reads the kernel's parameter types, so
# it converts numbers and refuses an array of the wrong dtype, and it needs no ``extern "C"``.
#
# Inside ``with machine:`` it runs on the GPU if there is one. Otherwise it runs on the *emulator*, which
# compiles the kernel for the CPU and runs its threads one after another. The rest of the course launches
# kernels this way.

kernel = kernels_cu.RawKernel(SOURCE, "conv", filename="conv.cu")


def conv_kernel(x: np.ndarray, w: np.ndarray, block: tuple[int, int]) -> np.ndarray:
    taps = len(w)
    rows, columns = x.shape[0] - taps + 1, x.shape[1] - taps + 1
    y = machine.empty((rows, columns))  # full of NaN, so an output that no thread writes will show
    arguments = (machine.to_device(x), machine.to_device(w), y, rows, columns, taps)
    with machine:
        kernel(grid_for(rows, columns, block), block, arguments)
    return machine.to_host(y)


print(f"Running on {machine}.")
for shape in [(1, 1), (4, 4), (32, 8)]:
    y = conv_kernel(x, w, shape)
    error = assert_conv(y[None, None], x[None, None], w[None, None])
    print(f"block {shape}, grid {grid_for(rows, columns, shape)}: error {error:.2f} of the bound")

try:
    conv_kernel(x.astype(np.float64), w, block)
except TypeError as refusal:
    print(f"TypeError: {refusal}")

# %%
# The block's shape decides only which thread gets which output, so all three launches are right.
#
# Take out the bounds test
# ------------------------
# The hatched threads in the figure run too. One line stops them.

CARELESS = SOURCE.replace("  if (row >= rows || column >= columns) return;\n", "")
show_diff(SOURCE, CARELESS, names=("with the test", "without it"))

# %%
# Without it, a thread with column 10 writes to ``y[row * 10 + 10]``, which is the first output of the *next*
# row. The threads below the last row read and write beyond the arrays altogether. A GPU seldom objects,
# because that memory often belongs to another of your arrays. You find out later, somewhere else.
#
# The emulator checks every load and store. ``kernels_cu.emulate()`` selects it even where there is a GPU,
# and takes NumPy arrays.

careless = kernels_cu.RawKernel(CARELESS, "conv", filename="conv.cu")
y = np.empty((rows, columns), np.float32)
try:
    with kernels_cu.emulate():
        careless(grid, block, (x, w, y, rows, columns, len(w)))
except kernels_cu.KernelError as fault:
    print(fault)

# %%
# Find that block and thread in the figure: the cell is hatched. Had ``y`` been 8 by 12, every thread would
# have had an output, and the faulty kernel would have passed. So test on sizes that the block does not
# divide.
#
# Measure it
# ----------
# The emulator cannot say how fast a GPU would be, but it can count what a kernel asks of memory. Compare that
# with the least that would do, which is to load ``x`` and ``w`` once.

block = (32, 8)
x = rng.standard_normal((101, 131), np.float32)
for taps in (1, 3, 7):
    w = rng.standard_normal((taps, taps), np.float32)
    y = np.empty((x.shape[0] - taps + 1, x.shape[1] - taps + 1), np.float32)
    with kernels_cu.count_traffic() as traffic:
        kernel(grid_for(*y.shape, block), block, (x, w, y, *y.shape, taps))
    loaded, least = traffic.global_loads.bytes, x.nbytes + w.nbytes
    print(f"{taps}x{taps} filter: {loaded:>9,} bytes loaded, {loaded / least:4.1f} times the least")

# %%
# Every product costs two loads, because no thread knows that its neighbour has just fetched the same values.
# A GPU's caches soften that, and lessons 8 and 9 remove most of it.
#
# With a GPU we can also take the time, on an image large enough to keep it busy. The copies to and from the
# device are not timed.

if machine.is_gpu:
    side, taps = 4096, 3
    x_device = machine.to_device(rng.standard_normal((side + taps - 1, side + taps - 1), np.float32))
    w_device = machine.to_device(rng.standard_normal((taps, taps), np.float32))
    arguments = (x_device, w_device, machine.empty((side, side)), side, side, taps)
    time = machine.microseconds(lambda: kernel(grid_for(side, side, block), block, arguments))
    print(f"{machine}: {side * side:,} outputs in {time:.0f} microseconds")
else:
    print("There is no GPU here, so there is no time to report.")

# %%
# What next
# ---------
# We let ``threadIdx.x`` run along the columns without saying why. Rows would give the same answer. Lesson 7
# shows what they would cost.
#
# **Exercise:** ``first_kernel``. In a clone, ``python tutorials/exercises/check.py first_kernel`` checks your
# answer, and the Exercises page has hints.
