// Installs what the build needs. The other scripts do so themselves when something is missing.
import { main } from "./lib/run.mjs";
import { setUp } from "./lib/toolchain.mjs";

await main(setUp);
