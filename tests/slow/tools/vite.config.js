import { isolation } from "./isolation.js";

export default { server: { headers: isolation } };
