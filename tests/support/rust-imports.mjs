// Which Rust files under src/ use items of which others. It reads paths, not types, which is enough for formatted code.
import { readdirSync, readFileSync } from "node:fs";

const SOURCE = new URL("../../src/", import.meta.url);

/** The code without its comments, strings and unit tests. */
function codeOf(text) {
  return text.replace(/\/\/.*|'(?:\\.|")'|"(?:\\.|[^"\\])*"/g, "").replace(/#\[cfg\(test\)\]\s*mod tests \{.*/s, "");
}

/** `a::{b, c::{self, d as e}}` as the paths `a::b`, `a::c` and `a::c::d as e`. */
function flatten(tree) {
  const innermostGroup = /((?:\w+::)*)\{([^{}]*)\}/;
  let flat = tree;
  while (innermostGroup.test(flat)) {
    flat = flat.replace(innermostGroup, (_, prefix, items) => {
      const paths = items.match(/[^,\s][^,]*/g) ?? [];
      return paths.map((path) => prefix + path).join(",");
    });
  }
  return flat.split(",").map((path) => path.trim().replace(/::self\b/, ""));
}

/** The names that a file imports, the modules that it imports whole, and the paths that it uses itself. */
function parse(file, text) {
  const module = { file, imports: new Map(), globs: [], used: [] };
  module.body = codeOf(text).replace(/\b(pub(?:\([^)]*\))? )?use ([\w:{][^;]*);/g, (_, isPublic, tree) => {
    for (const item of flatten(tree)) {
      const [path, alias] = item.split(" as ");
      const name = alias ?? path.split("::").at(-1);
      if (name === "*") module.globs.push(path.slice(0, -"::*".length));
      else module.imports.set(name, { path, isPublic });
    }
    return "";
  });
  // A re-export only passes a name on, so it counts for the file that uses the name.
  for (const [name, { path, isPublic }] of module.imports) {
    if (!isPublic || new RegExp(`(?<![\\w.]|mod )${name}\\b`).test(module.body)) module.used.push(path);
  }
  module.used.push(...(module.body.match(/\b\w+(?:::\w+)+/g) ?? []));
  return module;
}

/** Each module by its path, such as `crate::ops::fft`. */
function readModules() {
  const modules = new Map();
  for (const entry of readdirSync(SOURCE, { recursive: true })) {
    const file = entry.replaceAll("\\", "/");
    if (!file.endsWith(".rs") || file.endsWith("tests.rs")) continue;
    const path = `crate/${file}`.replace(/(\/mod|\/lib)?\.rs$/, "").replaceAll("/", "::");
    modules.set(path, parse(file, readFileSync(new URL(file, SOURCE), "utf8")));
  }
  return modules;
}

const defines = ({ body }, name) => new RegExp(`\\b(fn|struct|enum|trait|type|const|static) ${name}\\b`).test(body);

/** The module that defines what `path` names in the module `from`, or `undefined` for another crate's item. */
function resolve(modules, from, path) {
  let at = from;
  for (const [position, name] of path.split("::").entries()) {
    const module = modules.get(at);
    const imported = module?.imports.get(name)?.path;
    if (name === "crate") at = "crate";
    else if (name === "super") at = at.slice(0, at.lastIndexOf("::"));
    else if (modules.has(`${at}::${name}`)) at = `${at}::${name}`;
    else if (imported && !imported.startsWith(`${name}::`) && imported !== name) at = resolve(modules, at, imported);
    else if (position === 0 && name !== "self") return undefined;
    else {
      const globbed = module.globs.map((glob) => resolve(modules, at, glob));
      return globbed.find((other) => other && defines(modules.get(other), name)) ?? at;
    }
    if (!at) return undefined;
  }
  return at;
}

/** For each file, by its path from src/, the other files whose items it uses. */
export function rustImports() {
  const modules = readModules();
  const imports = new Map();
  for (const [path, { file, used }] of modules) {
    const files = used.map((item) => modules.get(resolve(modules, path, item))?.file);
    imports.set(file, new Set(files.filter((other) => other && other !== file)));
  }
  return imports;
}
