export const alias = { "onnxruntime-web": "tensorlet/onnx", "onnxruntime-common": "tensorlet/onnx" };
