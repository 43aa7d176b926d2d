// The four wasm builds. Flags common to all are in .cargo/config.toml.
import { join } from "node:path";
import { root } from "./run.mjs";
import { TARGET } from "./toolchain.mjs";

const RELAXED_FLAGS = ["-Ctarget-feature=+relaxed-simd"];
export const ATOMICS_FLAG = "-Ctarget-feature=+atomics,+bulk-memory";
export const SHARED_MEMORY_FLAGS = [
  ...["--shared-memory", "--import-memory", "--max-memory=4294967296"].map((flag) => `-Clink-arg=${flag}`),
  // wasm-bindgen gives each thread its stack and thread-local storage through these.
  ...["__wasm_init_tls", "__tls_size", "__tls_align", "__tls_base", "__heap_base"].map(
    (symbol) => `-Clink-arg=--export=${symbol}`,
  ),
];

export const VARIANTS = [
  { name: "plain", relaxed: false, shared: false },
  { name: "relaxed", relaxed: true, shared: false },
  { name: "shared", relaxed: false, shared: true },
  { name: "relaxed-shared", relaxed: true, shared: true },
];

export function variantNamed(name) {
  const variant = VARIANTS.find((candidate) => candidate.name === name);
  if (!variant) throw new Error(`There is no build "${name}": choose from ${VARIANTS.map((v) => v.name).join(", ")}.`);
  return variant;
}

/**
 * Each variant has a target folder of its own, so that none evicts another's dependencies and two can build at once.
 * None lies inside another: cargo makes a new one by renaming, which would replace the parent that another just made.
 */
export function targetFolder({ name }) {
  return join(root, "target", name);
}

/**
 * The cargo arguments and environment that select a variant. In a build that `ships`, a panic traps at once: the
 * messages and the code that leads to them would be a tenth of the download.
 */
export function cargoSettings(variant, { ships = false, flags = [] } = {}) {
  const all = [
    ...(variant.relaxed ? RELAXED_FLAGS : []),
    ...(variant.shared ? [ATOMICS_FLAG, ...SHARED_MEMORY_FLAGS] : []),
    ...(ships ? ["-Zunstable-options", "-Cpanic=immediate-abort"] : []),
    ...flags,
  ];
  // The standard library that comes with Rust has no atomics, and has its own panics.
  const buildsStd = variant.shared || ships;
  return {
    args: [
      ...["--config", `target.${TARGET}.rustflags=${JSON.stringify(all)}`],
      ...(buildsStd ? ["-Zbuild-std=std,panic_abort"] : []),
    ],
    env: {
      CARGO_TARGET_DIR: targetFolder(variant),
      RUSTC_BOOTSTRAP: buildsStd ? "1" : undefined,
      // Either would replace the flags above.
      RUSTFLAGS: undefined,
      CARGO_ENCODED_RUSTFLAGS: undefined,
    },
  };
}
