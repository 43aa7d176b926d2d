import { serverReport } from "./report.js";

serverReport().then(console.log);
