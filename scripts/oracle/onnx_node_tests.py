"""Writes ONNX's own node tests to a folder, for tests/slow/onnx-nodes.test.mjs: python onnx_node_tests.py FOLDER"""

import sys
import warnings
from pathlib import Path

from onnx.backend.test.loader import load_model_tests

from onnx_cases import describe_case, write

warnings.simplefilter("ignore")
tests = load_model_tests(kind="node")
write(Path(sys.argv[1]), [describe_case(test.name, test.model, test.data_sets, test.rtol, test.atol) for test in tests])
