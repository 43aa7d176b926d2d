import { isolation } from "./isolation.js";

// Vite would otherwise also scan the pages of drop-in/, which need their alias.
export default { optimizeDeps: { entries: ["index.html"] }, server: { headers: isolation } };
