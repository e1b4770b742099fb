"""
15. Explicit GEMM on the GPU
============================

**Goal:** run a dense layer as a copy and a matrix product, and make the product fast.

In a dense layer every filter reads every channel. Ours is from ResNet: 64 images of 28x28, with 128 channels,
128 filters of 3x3, and float16 data. Lesson 3 turned such a layer into a GEMM. The one idea of this lesson is
that *a tile of a GEMM loads its sides and computes its area*, so a larger tile loads less for each product.
"""

# %%
# The copy
# --------
# As in lesson 5, the matrix ``A`` has a row for each output pixel and a column for each term, and ``y`` is
# ``A @ w.T``. From here on, arrays are channels-last: ``x`` is ``(N, H, W, C)`` and ``w`` is
# ``(K, 3, 3, C)``. A row of ``A`` is then nine runs of ``C`` neighbouring values, and ``w`` and ``y`` are
# matrices already.
#
# So a thread can move a *vector* of eight channels, which is 16 bytes, with one instruction. The stages of
# this ladder take any batch and image size, with channels and filters in multiples of 8. ``Windows`` is
# lesson 5's index map, with a test for the padding.

import matplotlib.pyplot as plt
import numpy as np

import kernels_cu
from kernels_cu.course import Ladder, Machine, show_source
from refconv.testing import assert_conv

ladder = Ladder("dense_forward")
show_source(ladder["shared_tiles"].excerpt("struct Windows", "uint4 vector_at", "void im2col"))

# %%
# Share a tile
# ------------
# A thread that made an output by itself would load two values for each product. But all outputs in a row of
# ``y`` need the same row of ``A``, and all in a column need the same filter. So a block takes a square tile
# of ``y``, and walks along the terms in *steps*. In each step it loads one tile of ``A`` and one of ``w``
# into shared memory, as in lesson 8.

figure, axes = plt.subplots(figsize=(6.5, 4.6), layout="constrained")
for name, corner, size, strip, tile in [
    ("A: pixels by terms", (0, 0), (6, 4), ((0, 2), 6, 1), (2, 2)),
    ("w.T: terms by filters", (6.5, 4.5), (3, 6), ((7.5, 4.5), 1, 6), (7.5, 7.5)),
    ("y: pixels by filters", (6.5, 0), (3, 4), ((7.5, 2), 1, 1), (7.5, 2)),
]:
    is_y = name.startswith("y")
    axes.add_patch(plt.Rectangle(corner, *size, fill=False))
    axes.add_patch(plt.Rectangle(*strip, facecolor="#bcd9f2", edgecolor="black"))
    look = {"facecolor": "#fdd9a0", "hatch": "//"} if is_y else {"facecolor": "#1f6fb2"}
    axes.add_patch(plt.Rectangle(tile, 1, 1, edgecolor="black", **look))
    axes.text(corner[0] + size[0] / 2, 10.7 if corner[1] else -0.6, name, ha="center")
labels = "what a block loads in all", "what it loads in one step", "its tile of y"
axes.legend([axes.patches[n] for n in (1, 2, 8)], labels, loc="upper left", frameon=False)
axes.set(xlim=(-2, 11), ylim=(-1, 11.3), aspect="equal")
axes.set_axis_off()
plt.show()

# %%
# The last tile in each direction hangs over the matrix's edge. It is filled with zeros, which add nothing.

show_source(ladder["shared_tiles"].excerpt("float entry", "shared_tiles("))

# %%
# Tile again, in registers
# ------------------------
# That kernel still reads two values for each product. They only come from a nearer place. The same idea cures
# it, one level down: give each *thread* 8 by 8 outputs, a *register tile*. It reads 8 values of ``A`` and 8
# of ``w``, and multiplies each by each, which is 64 products for 16 values.
#
# A block of 256 threads now covers 128 by 128 outputs, so it also loads less from global memory. Its tiles
# are filled by vectors, and stay in float16. Lesson 17 explains their order in shared memory.

show_source(ladder["register_tiles"].excerpt("void load_tile", "struct Patch", "register_tiles("))

# %%
# Check it
# --------
# We launch the two kernels ourselves. No size of this layer is a multiple of a tile.

machine = Machine()
rng = np.random.default_rng(0)
im2col = kernels_cu.RawKernel(ladder["shared_tiles"].source, "im2col")
LAUNCHES = {"shared_tiles": (32, (32, 32)), "register_tiles": (128, 256)}  # a tile's side, and the block
gemms = {name: kernels_cu.RawKernel(ladder[name].source, name) for name in LAUNCHES}


def multiply(name: str, a: np.ndarray, w: np.ndarray, y: np.ndarray) -> None:
    (pixels, terms), filters, (tile, block) = a.shape, len(w), LAUNCHES[name]
    gemms[name]((-(-pixels // tile), -(-filters // tile)), block, (a, w, y, pixels, filters, terms))


x, w = (rng.standard_normal(shape).astype(np.float16) for shape in ((2, 3, 7, 8), (24, 3, 3, 8)))
a = machine.empty((2 * 3 * 7, 9 * 8), np.float16)
with machine:
    im2col(-(-a.size // (8 * 256)), 256, (machine.to_device(x), a, len(a), *x.shape[1:]))
    for name in gemms:
        y = machine.empty((2, 3, 7, 24), np.float16)
        multiply(name, a, machine.to_device(w), y)
        error = assert_conv(y, x, w, padding=1, layout="channels_last")
        print(f"{name:>14} on {machine}: error {error:.2f} of the bound")

# %%
# Errors near the bound are normal here. Most of the bound is the rounding of ``y`` to float16.
#
# Measure it
# ----------
# All blocks do the same work, so the emulator need count only one of each kernel.

print(f"{'bytes per product':<18}{'global':>8}{'shared':>8}")
for name, (tile, _) in LAUNCHES.items():
    a = np.ones((tile, 64), np.float16)
    with kernels_cu.count_traffic() as traffic:
        multiply(name, a, a, np.empty((tile, tile), np.float16))
    products = tile * tile * 64
    loads = traffic.global_loads.bytes / products, traffic.shared_loads.bytes / products
    print(f"{name:<18}{loads[0]:8.3f}{loads[1]:8.3f}")

# %%
# A tile with four times the side loads a quarter as much from global memory. Reads of shared memory fall
# 16 times: 8 from the register tile, and 2 from float16. These recorded times include the copy.

ladder.plot("shared_tiles", "register_tiles")
plt.show()

# %%
# What the copy costs
# -------------------
# The floor in that figure is set by arithmetic, at the tensor cores' rate. An explicit GEMM has a floor of
# its own, because ``A`` must be written and then read. The H100 moves 3 TB a second.

x_bytes = 64 * 28 * 28 * 128 * 2
a_bytes = 9 * x_bytes
print(f"x takes {x_bytes / 1e6:.0f} MB, and A takes {a_bytes / 1e6:.0f} MB.")
print(f"Writing A and reading it back takes about {1e6 * 2 * a_bytes / 3e12:.0f} µs.")
print(f"The library runs the whole layer in {ladder.recorded_microseconds['library']:.0f} µs.")

# %%
# Beside our slow product, the copy is a small part of the time. But the faster the product gets, the more the
# copy matters. ``kernels_cu.conv(..., algorithm="im2col")`` is this lesson with NVIDIA's GEMM library,
# cuBLAS, for the product, and it pays the same toll.
#
# What next
# ---------
# Lesson 16 drops the copy.
#
# **Exercise:** ``outer``. In a clone, ``python tutorials/exercises/check.py outer`` checks your answer and
# counts its loads.
