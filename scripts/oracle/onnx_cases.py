"""Writes ONNX models with feeds and expected outputs, as tests/support/onnx-cases.mjs reads them.

index.json describes them. Where it has [offset, length], the bytes are in data.bin.
"""

import json

import numpy as np
import onnx
from onnx import numpy_helper

data = bytearray()
# The value of each bit pattern, for the types that no TypedArray holds.
tables = {}
RENAMED = {"FLOAT": "float32", "DOUBLE": "float64"}


def store(raw):
    data.extend(bytes(-len(data) % 8))
    data.extend(raw)
    return [len(data) - len(raw), len(raw)]


def describe(value):
    if value is None:
        return None
    if isinstance(value, list):
        return [describe(item) for item in value]
    array = numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    if array.dtype.kind in "OSU":
        return {"type": "string"}
    proto = numpy_helper.from_array(array)
    name = onnx.TensorProto.DataType.Name(proto.data_type)
    name = RENAMED.get(name, name.lower())
    if name not in tables and (name == "float16" or array.dtype.type.__module__ == "ml_dtypes"):
        # The width is that of eight elements in bytes.
        bits = len(numpy_helper.from_array(np.zeros(8, array.dtype)).raw_data)
        codes = np.arange(1 << bits, dtype=f"u{array.dtype.itemsize}")
        tables[name] = {"bits": bits, "values": store(codes.view(array.dtype).astype(np.float32).tobytes())}
    return {"type": name, "dims": list(array.shape), "bytes": store(proto.raw_data)}


def describe_case(name, model, data_sets, rtol, atol):
    graph = model.graph
    weights = {weight.name for weight in graph.initializer}
    names = [[value.name for value in values if value.name not in weights] for values in (graph.input, graph.output)]
    runs = [
        {"feeds": dict(zip(names[0], map(describe, feeds))), "outputs": dict(zip(names[1], map(describe, outputs)))}
        for feeds, outputs in data_sets
    ]
    is_training = any("training" in node.domain for node in graph.node)
    is_plain = all(value.type.HasField("tensor_type") for value in [*graph.input, *graph.output])
    return {
        "name": name,
        "isPlain": is_plain and not is_training,
        "rtol": rtol,
        "atol": atol,
        "model": store(model.SerializeToString()),
        "runs": runs,
    }


def write(folder, cases):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "data.bin").write_bytes(data)
    (folder / "index.json").write_text(json.dumps({"tables": tables, "cases": cases}, separators=(",", ":")))
