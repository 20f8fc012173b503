import numpy as np

from longstride.runtime.checkpoint import Checkpoint, read_state


def test_a_state_keeps_arrays_of_every_type_and_shape():
    numbers = np.arange(24).reshape(2, 3, 4)
    types = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]
    arrays = {name: numbers.astype(name) for name in types}
    arrays |= {"strided": numbers.T[::2], "empty": np.zeros((0, 3)), "scalar": np.array(2.5)}
    state = Checkpoint(arrays, {"steps": 3}, {"moment": b"abc"}, {})
    again = read_state(state.to_bytes())
    assert again[1:] == state[1:]
    assert again.arrays.keys() == arrays.keys()
    for name, each in arrays.items():
        np.testing.assert_array_equal(again.arrays[name], each, strict=True)
