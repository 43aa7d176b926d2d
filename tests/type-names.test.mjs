// A type's name has one meaning in src/, so that a search for it finds one thing.
import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { test } from "node:test";

const SOURCE = new URL("../src/", import.meta.url);

/** An indented `type` is left out: it is an associated type, whose name the trait dictates. */
const DEFINITION = /^(?: *(?:pub\S* )?(?:unsafe )?(?:struct|enum|union|trait)|(?:pub\S* )?type) (\w+)/;

/** The types that `code` defines. Alternatives under `#[cfg(..)]` count as one. */
function typesDefinedIn(code) {
  const [always, conditional] = [[], new Set()];
  let hasCondition = false;
  for (const line of code.split("\n")) {
    const name = line.match(DEFINITION)?.[1];
    if (name && hasCondition) conditional.add(name);
    else if (name) always.push(name);
    hasCondition = /^ *#\[cfg\(/.test(line) || (hasCondition && /^ *(#\[|\/\/)/.test(line));
  }
  return [...always, ...conditional];
}

test("definitions are found, without associated types and alternatives", () => {
  const code = `pub(super) struct Plan;
#[cfg(wasm)]
pub type Token = Simd;
#[cfg(not(wasm))]
/// On the host.
pub type Token = Scalar;
impl Iterator for Plan {
    type Item = u8;
    fn next() {
        enum Plan {}
    }
}`;
  assert.deepEqual(typesDefinedIn(code), ["Plan", "Plan", "Token"]);
});

test("no type name is defined twice", () => {
  const places = new Map();
  for (const file of readdirSync(SOURCE, { recursive: true }).filter((name) => name.endsWith(".rs"))) {
    for (const name of typesDefinedIn(readFileSync(new URL(file, SOURCE), "utf8"))) {
      places.set(name, [...(places.get(name) ?? []), file]);
    }
  }
  assert.ok(places.has("Tensor"), "the source has moved");
  const repeated = [...places].filter(([, files]) => files.length > 1);
  assert.deepEqual(repeated, []);
});
