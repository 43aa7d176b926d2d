import * as onnx from "../../../pkg/onnx/index.js";
import { prepareSession } from "./onnx-session.mjs";

export { load } from "../libraries/tensorlet.mjs";

export const prepare = ({ params }) => prepareSession(onnx, params);
