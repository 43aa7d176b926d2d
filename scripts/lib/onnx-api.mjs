// The parts of the package that make it a replacement for onnxruntime.
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { root } from "./run.mjs";

/** The modules of onnxruntime-common that js/onnx stands in for, and those that only they import. */
const REPLACED = {
  "inference-session-impl.js": 'export { InferenceSession } from "../../onnx/session.js";\n',
  "tensor-impl.js": 'export { Tensor } from "../../onnx/tensor.js";\n',
  "tensor-impl-type-mapping.js": null,
  "tensor-utils-impl.js": null,
};

/**
 * Copies onnxruntime-common, which has the API's types, `env` and the image conversions, into each of `folders`. It
 * cannot be a dependency, since users redirect that name to this package.
 */
export function vendorOnnxApi(folders) {
  const source = join(root, "node_modules/onnxruntime-common/dist/esm");
  const names = readdirSync(source).filter((name) => /\.(js|d\.ts)$/.test(name) && REPLACED[name] !== null);
  const read = (name) => readFileSync(join(source, name), "utf8").replace(/^\/\/# sourceMappingURL.*/m, "");
  const license = readFileSync(join(root, "LICENSE"), "utf8");
  for (const folder of folders.map((parent) => join(parent, "onnxruntime-common"))) {
    mkdirSync(folder, { recursive: true });
    for (const name of names) writeFileSync(join(folder, name), REPLACED[name] ?? read(name));
    writeFileSync(join(folder, "LICENSE"), license.replace(/^Copyright.*/m, "Copyright (c) Microsoft Corporation"));
  }
}

/** Writes ort.min.js, a classic script that defines the global `ort`. The wasm files and workers stay beside it. */
export async function bundleGlobalScript(pkg) {
  const { build } = await import("esbuild");
  // Each module finds its files from where it lies in the package.
  const withOwnUrl = ({ path }) => {
    const url = `new URL(${JSON.stringify(relative(pkg, path))}, scriptUrl)`;
    return { contents: readFileSync(path, "utf8").replaceAll("import.meta.url", url) };
  };
  await build({
    stdin: { contents: 'import * as ort from "./onnx/index.js"; globalThis.ort = ort;', resolveDir: pkg },
    outfile: join(pkg, "ort.min.js"),
    bundle: true,
    minify: true,
    banner: {
      js: `/*! tensorlet, with parts of onnxruntime-common (c) Microsoft Corporation. MIT License. */
{const scriptUrl = globalThis.document?.currentScript?.src || location.href;`,
    },
    footer: { js: "}" },
    plugins: [{ name: "own-url", setup: (bundler) => bundler.onLoad({ filter: /\.js$/ }, withOwnUrl) }],
  });
}
