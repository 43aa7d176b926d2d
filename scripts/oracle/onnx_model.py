"""Writes tests/fixtures/double.onnx, the model y = x + x that the onnxruntime-web recipe runs."""

from pathlib import Path

from onnx import TensorProto, helper, save

x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", "columns"]) for name in "xy")
graph = helper.make_graph([helper.make_node("Add", ["x", "x"], ["y"])], "double", [x], [y])
model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
save(model, Path(__file__).resolve().parents[2] / "tests/fixtures/double.onnx")
