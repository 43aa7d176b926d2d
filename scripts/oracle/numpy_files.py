"""Writes tests/fixtures/numpy: files as NumPy writes them, and what it reads from them.

usage: python scripts/oracle/numpy_files.py     (needs numpy)
"""

import hashlib
import io
import json
import zipfile
from pathlib import Path

import numpy as np

OUT = Path(__file__).parents[2] / "tests/fixtures/numpy"
OUT.mkdir(exist_ok=True)
random = np.random.default_rng(0)
DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64".split()


def describe(array):
    """The digest is of what `data()` gives."""
    values = array.astype("float32" if array.dtype.name == "float16" else array.dtype.name)
    return {"dtype": array.dtype.name, "shape": list(array.shape), "sha256": hashlib.sha256(values.tobytes()).hexdigest()}


class Pipe(io.BytesIO):
    """An archive that is written to it has each member's sizes only after its data."""

    def seek(self, *_):
        raise OSError

    tell = seek


def drawn(dtype, shape):
    return (random.integers(0, 3, shape) * random.normal(size=shape) * 9000).astype("int64").astype(dtype)


arrays = {dtype: drawn(dtype, (3, 7)) for dtype in DTYPES}
arrays |= {f"big {dtype}": drawn(np.dtype(dtype).newbyteorder(">"), (3, 7)) for dtype in DTYPES if "8" not in dtype}
arrays |= {"fortran": np.asfortranarray(drawn("float32", (2, 3, 4))), "scalar": np.float64(2.5), "empty": np.zeros((0, 3))}
arrays |= {"é/😀.npy": drawn(">i2", (3, 5)).T, "__proto__": np.arange(3)}
few = {name: arrays[name] for name in ("float32", "fortran", "scalar")}

np.savez(OUT / "stored.npz", **arrays)
np.savez_compressed(OUT / "compressed.npz", **arrays)
np.savez(OUT / "empty.npz")
pipe = Pipe()
np.savez_compressed(pipe, **few)
(OUT / "piped.npz").write_bytes(pipe.getvalue())
for major in (1, 2, 3):
    with open(OUT / f"version-{major}.npy", "wb") as file:
        np.lib.format.write_array(file, arrays["float32"], (major, 0))
np.save(OUT / "scalar.npy", np.int64(-7))
np.save(OUT / "vector.npy", np.array([True, False, True]))
np.save(OUT / "fortran-big.npy", drawn(">f8", (5, 3)).T)
unsupported = {
    "pickled": np.array([{"a": 1}, None]),
    "structured": np.zeros(2, [("x", "f4"), ("y", "i2")]),
    "complex": np.array([1 + 2j]),
    "strings": np.array(["cat", "dog"]),
    "dates": np.array(["2020-01-01"], "datetime64[D]"),
}
np.savez(OUT / "unsupported.npz", numbers=np.arange(3.0), **unsupported)
# The records that an archive of over 2 GiB gets.
zipfile.ZIP64_LIMIT = 64
np.savez_compressed(OUT / "zip64.npz", **few)

expected = {}
for path in sorted(OUT.glob("*.np[yz]")):
    if path.stem != "unsupported":
        loaded = np.load(path)
        items = loaded.items() if path.suffix == ".npz" else [("array", loaded)]
        expected[path.name] = {name: describe(array) for name, array in items}
(OUT / "expected.json").write_text(json.dumps(expected, ensure_ascii=False) + "\n")
