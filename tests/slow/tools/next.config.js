import { alias } from "./drop-in/alias.js";
import { isolation } from "./isolation.js";

const headers = Object.entries(isolation).map(([key, value]) => ({ key, value }));

export default {
  headers: () => [{ source: "/:path*", headers }],
  turbopack: { resolveAlias: { ...alias, "onnxruntime-web/*": "tensorlet/onnx" } },
};
