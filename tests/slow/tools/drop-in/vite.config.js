import { isolation } from "../isolation.js";
import { alias } from "./alias.js";

export default { resolve: { alias }, server: { headers: isolation } };
