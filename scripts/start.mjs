// Builds what the demos need, runs the README's example and serves the demos. PORT chooses the port.
import { join } from "node:path";
import { build, isReleaseCached } from "./lib/build.mjs";
import { buildForDemos } from "./lib/demo.mjs";
import { readmeExample } from "./lib/examples.mjs";
import { main, root, run } from "./lib/run.mjs";
import { serve } from "./lib/server.mjs";
import { npmPackages, setUpCompilers } from "./lib/toolchain.mjs";

const USUAL_PORT = 8080;

const RELEASE = "The demos run on the release build, in pkg/.";
const QUICK = `The demos run on a quick build of their own, in target/demo/pkg/. It has threads, but no relaxed SIMD and
no structured output. For the package itself and its full speed, run \`npm run build\`; \`npm start\` then uses that.`;

/** The folder of the package to serve, and what to say about it. */
async function choosePackage() {
  await setUpCompilers();
  if (!isReleaseCached()) return { pkg: await buildForDemos(), description: QUICK };
  await build();
  return { pkg: join(root, "pkg"), description: RELEASE };
}

function serveDemos(pkg, port) {
  const folders = { "/www/": join(root, "www"), "/examples/": join(root, "examples"), "/pkg/": pkg };
  const toDemo = (_, response) => response.writeHead(302, { location: "/www/" }).end();
  return serve(folders, { port, isolated: true, routes: { "/": toDemo, "/www": toDemo } });
}

await main(async () => {
  const { pkg, description } = await choosePackage();
  await npmPackages(join(root, "www"));
  console.log("\nThe README's example:");
  await run(process.execPath, ["--input-type=module", "--eval", readmeExample()], { cwd: pkg });
  const chosen = process.env.PORT;
  const { url } = await serveDemos(pkg, Number(chosen ?? USUAL_PORT)).catch((error) => {
    if (chosen || error.code !== "EADDRINUSE") throw error;
    return serveDemos(pkg, 0);
  });
  console.log(`\n${description}\n\nThe demos are at ${url}/www/ (Ctrl+C stops the server)`);
});
