// An operator's entry holds `dtypes` (a key of DTYPES), `operands` and one call for each library that has it.
// `operands({ shape, dim, dtype })` gives `{ inputs, params }`; a call receives both by name, beside its library:
//   tensorlet: { tl, temp }   numpy: { np, temp }   tfjs: { tf }   jax: { np, nn, lax }   ort: { node, int64, constant }
// `temp` marks an intermediate result for disposal. `givesStoredBytes` says that a half or packed input's answer is not
// that of its float32 values. `layouts` narrows those that the sweeps try, and `moreShapes` adds family rows.

const FLOATS = ["float32", "float64", "float16", "bfloat16"];
const INTEGERS = ["int32", "uint8", "int64", "int8", "int16", "uint16", "uint32", "uint64"];

export const DTYPES = {
  float32: ["float32"],
  float: FLOATS,
  wideFloat: ["float32", "float64"],
  integer: INTEGERS,
  number: [...FLOATS, ...INTEGERS],
  all: [...FLOATS, ...INTEGERS, "bool"],
  bool: ["bool"],
};

export const count = (shape) => shape.reduce((a, b) => a * b, 1);

/** Operands: one tensor `x`, with values from a range named in page/values.mjs. */
export const one =
  (values, params) =>
  ({ shape, dim, dtype }) => ({
    inputs: { x: { shape, dtype, values } },
    params: { dim, shape, ...params },
  });

/** Operands: `x` and more. `extra` gets the same argument as `operands`; its inputs default to x's dtype. */
export const withMore = (extra, values) => (choice) => {
  const { inputs, params } = one(values)(choice);
  const { params: moreParams, ...more } = extra(choice);
  for (const [name, input] of Object.entries(more)) inputs[name] = { dtype: choice.dtype, ...input };
  return { inputs, params: { ...params, ...moreParams } };
};

export const anyDtype = (operands, calls) => ({ dtypes: "all", operands, ...calls });

export const indices = (shape, below) => ({ shape, dtype: "index", values: [0, below] });

/**
 * Entries for operators that every library spells as one function. Each line of `table` is
 * `name numpy jax tfjs ort [values]`, where `=` repeats the name and `-` means that the library lacks it.
 */
export function spelled(table, entry, calls) {
  const entries = table
    .trim()
    .split("\n")
    .map((line) => {
      const [name, numpy, jax, tfjs, ort, values] = line.trim().split(/ +/);
      const present = Object.entries({ tensorlet: name, numpy, jax, tfjs, ort }).filter(
        ([, spelling]) => spelling !== "-",
      );
      const made = present.map(([library, spelling]) => [library, calls[library](spelling === "=" ? name : spelling)]);
      return [name, { ...entry(values), ...Object.fromEntries(made) }];
    });
  return Object.fromEntries(entries);
}
