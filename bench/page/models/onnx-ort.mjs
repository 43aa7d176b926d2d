import { ort } from "../libraries/ort.mjs";
import { prepareSession } from "./onnx-session.mjs";

export { load } from "../libraries/ort.mjs";

export const prepare = ({ params }) => prepareSession(ort, params);
