import "tensorlet/inline";
import { report } from "./report.js";

report();
