"""Image derivatives and their pullbacks match kornia's, on photographs that scikit-image bundles."""

import numpy as np
import pytest


@pytest.mark.parametrize("normalized", [True, False])
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("mode", ["sobel", "diff"])
@pytest.mark.parametrize("photograph", ["astronaut", "coins"])
def test_photographs(lib, torch, photograph, mode, order, normalized):
    kornia, data = pytest.importorskip("kornia"), pytest.importorskip("skimage.data")
    pixels = np.atleast_3d(getattr(data, photograph)())[::3, ::3].transpose(2, 0, 1)[None]
    x = np.ascontiguousarray(pixels / 255, np.float32)
    y, pullback = lib.spatial_gradient_vjp(x, mode, order, normalized)
    dy = np.random.default_rng(0).standard_normal(y.shape, np.float32)

    tensor = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    expected = kornia.filters.spatial_gradient(tensor, mode, order, normalized)
    expected.backward(torch.tensor(dy, dtype=torch.float64))
    for ours, theirs in [(y, expected.detach().numpy()), (pullback(dy), tensor.grad.numpy())]:
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5 * np.abs(theirs).max())

    exact = kornia.filters.spatial_gradient(torch.tensor(pixels), mode, order, normalized).numpy()
    np.testing.assert_array_equal(lib.spatial_gradient(pixels, mode, order, normalized), exact, strict=True)
