export { root } from "../../scripts/lib/run.mjs";
export { ISOLATION, serve } from "../../scripts/lib/server.mjs";
