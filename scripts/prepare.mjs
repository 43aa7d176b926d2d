// npm runs `prepare` to build a git dependency, and also after every install in the checkout, where that is unwanted.
import { realpathSync } from "node:fs";
import { sep } from "node:path";
import { build } from "./lib/build.mjs";
import { main, root } from "./lib/run.mjs";

const startedInCheckout = (realpathSync(process.env.INIT_CWD ?? ".") + sep).startsWith(root);
if (!startedInCheckout || process.env.npm_command === "pack") await main(build);
