import config from "./vite.config.js";

export default { ...config, optimizeDeps: { entries: ["index.html"], exclude: ["tensorlet"] } };
