"""Model files, written by the packages that define their formats."""

import gguf
import ml_dtypes
import numpy as np
import safetensors.numpy


def sample(dtype, *shape):
    return (np.random.default_rng(len(shape)).random(shape) * 100).astype(dtype)


def plain_arrays():
    """Of the dtypes that both kinds of file hold. One is too large for a slot or a message."""
    return {
        "large": sample(ml_dtypes.bfloat16, 700, 1031),
        "odd": sample(np.int8, 3),
        "cube": sample(np.float16, 2, 3, 5),
        "empty": sample(np.float32, 0, 4),
        "ids": sample(np.int64, 7),
        "norm": sample(np.float32, 64),
    }


def write_safetensors(path, arrays, metadata=None):
    safetensors.numpy.save_file({k: np.asarray(x) for k, x in arrays.items()}, path, metadata)
    return path


def write_gguf(path, arrays, metadata=None, **options):
    """An array of blocks comes in a pair with the name of its format."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    for key, value in (metadata or {}).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, array in arrays.items():
        array, kind = array if isinstance(array, tuple) else (array, None)
        if array.dtype == ml_dtypes.bfloat16:
            array, kind = array.view(np.uint8), "BF16"
        writer.add_tensor(name, array, raw_dtype=kind and gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


async def assert_holds(weights, arrays):
    assert weights.keys() == arrays.keys()
    for name, array in arrays.items():
        assert weights[name].done()
        np.testing.assert_array_equal(await weights[name].numpy(), array, strict=True)
