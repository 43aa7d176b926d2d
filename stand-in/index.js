export * from "tensorlet/onnx";
export { default } from "tensorlet/onnx";
