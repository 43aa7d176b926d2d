import "tensorlet/models/inline";
import { report } from "./report.js";

report({}, "/model-worker.js");
