"""
Find blobs
==========

**Goal:** find the galaxies in a photograph of the sky, and measure their sizes.

A blob of radius r answers most strongly to the Laplacian of a Gaussian whose sigma is r / √2. So the detector
filters the image at a range of sigmas, and looks for peaks in position and scale at once. The filters are
:doc:`those of kernels_cu.ndimage </ndimage>`. This script needs the package's extra ``examples``.
"""

# %%
# The image
# ---------
# This is a part of scikit-image's ``hubble_deep_field``, by NASA (public domain). Its grey level is the
# mean of its three colours. Without a GPU, the same kernels run on the emulator.

import matplotlib.pyplot as plt
import numpy as np
import scipy.ndimage
from skimage import data

from kernels_cu import ndimage
from kernels_cu.course import Machine

machine = Machine()
xp = machine.array_module
photograph = data.hubble_deep_field()[:300, :400]
grey = machine.to_device(photograph).mean(axis=-1, dtype=np.float32) / 255

# %%
# A scale space
# -------------
# Each sigma fills one plane of a stack. The Laplacian of a wider Gaussian is weaker by sigma², so that
# factor makes the planes comparable. The sign makes bright blobs positive. One pair of kernels serves every
# sigma, because the filter's length is not compiled in.

SIGMAS = np.geomspace(1.2, 12, 11)

stack = xp.empty((len(SIGMAS), *grey.shape), np.float32)
with machine:
    for plane, sigma in zip(stack, SIGMAS):
        ndimage.gaussian_laplace(grey, sigma, output=plane)
        plane *= -(sigma**2)
responses = machine.to_host(stack)

figure, panels = plt.subplots(1, 3, figsize=(7.5, 2.2), layout="constrained")
for axes, number in zip(panels, (0, 5, 10)):
    axes.imshow(responses[number], cmap="RdBu_r", vmin=-0.3, vmax=0.3)
    axes.set(title=f"sigma {SIGMAS[number]:.1f}", xticks=[], yticks=[])
plt.show()

# %%
# Peaks
# -----
# A blob is a response that is above a threshold, and above its 26 neighbours. A maximum is no linear filter,
# so it comes from SciPy here. ``cupyx.scipy.ndimage.maximum_filter`` would keep it on the GPU.

THRESHOLD = 0.08


def peaks(responses: np.ndarray) -> np.ndarray:
    """A row of (scale, y, x) for each blob."""
    return np.argwhere((responses == scipy.ndimage.maximum_filter(responses, 3)) & (responses > THRESHOLD))


blobs = peaks(responses)

figure, axes = plt.subplots(figsize=(7.5, 5.8), layout="constrained")
axes.imshow(photograph)
for scale, y, x in blobs:
    axes.add_patch(plt.Circle((x, y), np.sqrt(2) * SIGMAS[scale] + 1, fill=False, color="lime", lw=0.7))
axes.set(title=f"{len(blobs)} blobs", xticks=[], yticks=[])
plt.show()

# %%
# The same with SciPy
# -------------------
# Only the import differs, and the blobs are the same.

exact = photograph.mean(axis=-1) / 255
expected = np.stack([-(sigma**2) * scipy.ndimage.gaussian_laplace(exact, sigma) for sigma in SIGMAS])
difference = np.abs(responses - expected).max()
print(f"On {machine}: {len(blobs)} blobs, and responses at most {difference:.1e} from SciPy's in float64")
assert difference < 1e-5
assert np.array_equal(blobs, peaks(expected))
