// Builds, runs the README's example and serves the demos. PORT chooses the port.
import { join } from "node:path";
import { build } from "./lib/build.mjs";
import { readmeExample } from "./lib/examples.mjs";
import { main, root, run } from "./lib/run.mjs";
import { serve } from "./lib/server.mjs";
import { npmPackages } from "./lib/toolchain.mjs";

const USUAL_PORT = 8080;

function serveDemos(port) {
  const folders = Object.fromEntries(["www", "examples", "pkg"].map((name) => [`/${name}/`, join(root, name)]));
  const toDemo = (_, response) => response.writeHead(302, { location: "/www/" }).end();
  return serve(folders, { port, isolated: true, routes: { "/": toDemo, "/www": toDemo } });
}

await main(async () => {
  await build();
  await npmPackages(join(root, "www"));
  console.log("\nThe README's example:");
  await run(process.execPath, ["--input-type=module", "--eval", readmeExample()]);
  const chosen = process.env.PORT;
  const { url } = await serveDemos(Number(chosen ?? USUAL_PORT)).catch((error) => {
    if (chosen || error.code !== "EADDRINUSE") throw error;
    return serveDemos(0);
  });
  console.log(`\nThe demos are at ${url}/www/ (Ctrl+C stops the server)`);
});
