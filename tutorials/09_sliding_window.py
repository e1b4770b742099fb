"""
9. A sliding window in registers
================================

**Goal:** bring the forward pass close to the memory floor, and recognise the library's own kernel.

So far a thread has made one output, and has loaded an input and a weight for each product. The one idea of
this lesson is to *give a thread many outputs, so that each value it loads is used many times*.
"""

# %%
# Walk along the depth
# --------------------
# A thread's local variables live in *registers*, the storage that arithmetic works on directly. Using one
# needs no load. A thread can have up to 255 of them, and no other thread sees them.
#
# Let a thread keep its row and column, and walk through all the planes. An input in plane ``p`` belongs to
# three of its outputs: those in planes ``p - 1``, ``p`` and ``p + 1``. So the thread keeps three running
# sums, named ``behind``, ``here`` and ``ahead``, and adds each value that it loads to all three.
#
# After plane ``p``, the sum ``behind`` has all its 27 products. The thread stores it, and the other two move
# up. In the figure, a row is one step of the walk, and a column is the life of one output.

from functools import partial

import matplotlib.pyplot as plt
import numpy as np

import kernels_cu
from kernels_cu.course import Ladder, Machine, show_diff, show_source
from refconv.testing import assert_conv

depth = 6
roles = [(1, "ahead", "white"), (0, "here", "#dcebf8"), (-1, "behind", "#9cc6ea")]
figure, axes = plt.subplots(figsize=(7, 4.8), layout="constrained")
for plane in range(depth):
    for k, (offset, role, colour) in enumerate(roles):
        if 0 <= (output := plane + offset) < depth:
            is_complete = plane == min(output + 1, depth - 1)
            corner, look = (output - 0.47, plane - 0.45), {"linewidth": 2.5 if is_complete else 0.8}
            axes.add_patch(plt.Rectangle(corner, 0.94, 0.9, facecolor=colour, edgecolor="black", **look))
            text = f"{role}\ntaps {9 * k} to {9 * k + 8}" + "\nthen store" * is_complete
            axes.text(output, plane, text, ha="center", va="center", fontsize=9)
axes.set(xlim=(-0.6, depth - 0.4), ylim=(depth - 0.4, -0.6), xlabel="plane of y", ylabel="plane of x (step)")
axes.set_title("Each plane of x is read once, and feeds three sums")
plt.show()

# %%
# The tile shrinks to one plane, and is filled again at each step. That calls for a second barrier: a fast
# thread must not overwrite the tile while a slow one is still reading it. The weights gain as well. They are
# loaded as before, but now serve a whole walk.

ladder = Ladder("depthwise_forward")
show_diff(ladder["shared_tile"].source, ladder["sliding"].source, names=("shared_tile", "sliding"))

# %%
# Drop the barriers
# -----------------
# Now the block stops twice in each plane, to share values that the L1 cache would keep anyway. Lesson 8
# gave us reason to doubt the tile, and the way to find out is to remove it.

show_diff(ladder["sliding"].source, ladder["no_barriers"].source, names=("sliding", "no_barriers"))

# %%
# A patch for each thread
# -----------------------
# The trick that worked along the depth works along the rows too. One output reads 3 rows of a plane, but four
# outputs, one above the other, read only 6 between them. A thread that owns such a *patch* loads a window of
# 18 values for 4 outputs, where four threads loaded 36. Neighbouring threads still take neighbouring columns,
# so the loads stay coalesced.
#
# The sums become small arrays. A register has no address, so an array can stay in registers only if each
# index is known at compile time. That is what ``#pragma unroll`` is for.

show_diff(ladder["no_barriers"].source, ladder["patch"].source, names=("no_barriers", "patch"))

# %%
# Why not a huge patch? Blocks run on a GPU's *multiprocessors*, of which an H100 has 132, and each has a
# fixed pool of registers. So the more each thread takes, the fewer threads run at once. A GPU needs many,
# because it hides the wait for one warp's load by running other warps.
#
# The library's kernel
# --------------------
# The last stage is what ``kernels_cu.conv`` runs. It is the same walk, written for any filter size, stride
# and dtype, and with three more refinements.
#
# - Its patch runs along a row, so one instruction can load a *vector* of up to 16 bytes.
# - It starts loading the next plane before it multiplies this one, so the wait overlaps the work.
# - It works out once, before the walk, which parts of its window lie in the padding.
#
# Here is its loop. ``writer.slots`` are our three sums, ``values`` is our window, and ``writer.complete``
# stores the oldest sum and moves the others up. For our layer, ``filters`` and ``kReads`` are both 1.

show_source(ladder["library"].excerpt("void walk("))

# %%
# Check it
# --------
# No size here is a multiple of a tile or a patch.

machine = Machine()
rng = np.random.default_rng(0)
names = "shared_tile", "sliding", "no_barriers", "patch", "library"

x = rng.standard_normal((1, 2, 5, 35, 37), np.float32)
w = rng.standard_normal((2, 1, 3, 3, 3), np.float32)
for name in names[1:]:
    with machine:
        y = ladder[name](machine.to_device(x), machine.to_device(w))
    print(f"{name:>11} on {machine}: error {assert_conv(y, x, w, padding=1, groups=2):.2f} of the bound")

# %%
# Measure it
# ----------
# Every stage forms the same 27 products for each output. What falls is the number of loads around them. The
# table gives the load instructions that a thread executes for each output.

x = rng.standard_normal((1, 1, 16, 32, 32), np.float32)
w = rng.standard_normal((1, 1, 3, 3, 3), np.float32)
print(f"{'':11}{'global loads':>14}{'shared loads':>14}{'together':>10}")
for name in names:
    with kernels_cu.count_traffic() as traffic:
        ladder[name](x, w)
    fetched, shared = (32 * loads.requests / x.size for loads in (traffic.global_loads, traffic.shared_loads))
    print(f"{name:>11}{fetched:14.1f}{shared:14.1f}{fetched + shared:10.1f}")

# %%
# Here are the recorded times, and your own if you have a GPU.

ladder.plot(*names)
plt.show()

if machine.is_gpu:
    x = machine.to_device(rng.standard_normal((2, 64, 32, 56, 56), np.float32))
    w = machine.to_device(rng.standard_normal((64, 1, 3, 3, 3), np.float32))
    for name in names:
        print(f"{name:>11} on {machine}: {machine.microseconds(partial(ladder[name], x, w)):9,.0f} µs")

# %%
# On the recorded GPU, each stage is faster than the last, and the times fall in the same order as the loads.
# Removing the tile hardly changed the count, but it ended the filling and the waiting.
#
# The library gains more than its count suggests, because the count cannot show a wait that overlaps with
# work. It ends close to the memory floor. From there, the only way to be much faster is to move fewer bytes,
# for example with 16-bit numbers.
#
# What next
# ---------
# In the forward pass, each output belonged to one thread. In the weight gradient, every thread has something
# to add to the same 27 numbers. Lesson 10 is about how they take turns.
#
# **Exercise:** ``slide``. In a clone, ``python tutorials/exercises/check.py slide`` checks your answer and
# counts its loads.
