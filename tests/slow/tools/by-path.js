import wasm from "tensorlet/tensorlet-relaxed.wasm";
import { report } from "./report.js";

report({ wasm });
