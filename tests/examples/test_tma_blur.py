import numpy as np
import pytest
import scipy.ndimage
import tma_blur

from kernels_cuda.compiler import Compiler
from tests.barriers.test_compiling import source
from tests.extending.test_sources import tensor


@pytest.mark.tma
@pytest.mark.parametrize("shape", [(1, 1), (19, 111), (300, 244)])
async def test_each_pixel_is_the_mean_of_nine(gpu, shape):
    image = np.random.default_rng(0).random(shape, np.float32)
    blurred = await tma_blur.blur(await gpu.upload(image), *shape).numpy()
    expected = scipy.ndimage.uniform_filter(np.float64(image), 3, mode="constant")
    np.testing.assert_allclose(blurred, expected, rtol=1e-6)


def test_the_kernel_compiles():
    assert b"blur" in Compiler("sm_90").compile(source(tma_blur.blur, tensor(4, 8), 4, 8))


@pytest.mark.tma
def test_the_command_takes_two_thirds_off_the_noise(device, capsys):
    tma_blur.main(["--height", "400", "--width", "400", "--device", device])
    assert capsys.readouterr().out == "The noise went from 1.00 to 0.33\n"
    with pytest.raises(SystemExit):
        tma_blur.main(["--width", "0"])
