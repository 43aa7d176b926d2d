// What the fuzzer puts in place of an argument.

function detached(make) {
  const buffer = new ArrayBuffer(16);
  const view = make(buffer);
  structuredClone(buffer, { transfer: [buffer] });
  return view;
}

function revoked(target) {
  const { proxy, revoke } = Proxy.revocable(target, {});
  revoke();
  return proxy;
}

export function refuse() {
  throw new RangeError("thrown by the caller's getter");
}

const throwing = (target) => new Proxy(target, { get: refuse, has: refuse, ownKeys: refuse, getPrototypeOf: refuse });

function cyclic() {
  const array = [];
  array.push(array);
  return array;
}

const deep = (levels) => Array.from({ length: levels }).reduce((inner) => [inner], 1);

function disposed({ tensor }) {
  const t = tensor([1]);
  t.dispose();
  return t;
}

/** Values that no argument of an operator accepts. */
export const NEVER_VALID = {
  symbol: () => Symbol("hostile"),
  text: () => "7",
  "lone surrogate": () => "\ud800",
  "long text": () => "x".repeat(100_000),
  "disposed tensor": disposed,
  "revoked proxy": () => revoked([]),
  "throwing array": () => throwing([1]),
  "throwing object": () => throwing({}),
  "cyclic array": cyclic,
  "deep array": () => deep(20_000),
  "array of holes": () => new Array(2 ** 32 - 1),
  "number in disguise": () => ({ valueOf: () => 1 }),
};

const NUMBERS = [
  0,
  -0,
  1,
  -1,
  2,
  3,
  7,
  -9,
  0.5,
  1e-320,
  Number.NaN,
  Number.POSITIVE_INFINITY,
  Number.NEGATIVE_INFINITY,
];
// On either side of the points at which 32- and 64-bit arithmetic wraps.
const HUGE = [31, 32, 53, 63, 64, 1000].flatMap((bits) =>
  [-1, 0, 1].flatMap((step) => [2 ** bits + step, -(2 ** bits) - step]),
);

// These fit alone, but their products do not.
const LARGE = [255, 46341, 65535, 65536, -65536];

export const anyNumber = (random) => random.pick(random.chance(0.1) ? LARGE : random.pick([NUMBERS, HUGE]));

/** Values that some argument might accept. */
export const ODD = {
  undefined: () => undefined,
  null: () => null,
  boolean: (_, random) => random.chance(),
  number: (_, random) => anyNumber(random),
  bigint: (_, random) => random.pick([0n, 1n, -1n, 2n ** 32n, 2n ** 63n, -(2n ** 64n), 2n ** 200n]),
  numbers: (_, random) => Array.from({ length: random.pick([0, 1, 2, 3, 4, 70]) }, () => anyNumber(random)),
  dtype: (_, random) => random.pick(["bool", "u8", "int64", "F16", "float64", "q4s", "q8_0", "q4_k", "", "__proto__"]),
  function: () => refuse,
  object: (_, random) => random.pick([{}, Object.create(null), new Map(), new Date(0), Promise.resolve(), /x/]),
  bytes: (_, random) => random.pick([new ArrayBuffer(3), new DataView(new ArrayBuffer(8)), new SharedArrayBuffer(8)]),
  "typed array": (_, random) =>
    new (random.pick([Uint8Array, Uint16Array, Int32Array, Float64Array, BigInt64Array]))(random.int(0, 6)),
  "detached buffer": (_, random) => detached(random.pick([(b) => b, (b) => new Int32Array(b), (b) => new DataView(b)])),
  "typed array that lies": () =>
    Object.defineProperties(new Uint8Array(4), { length: { value: 99 }, byteLength: { value: 1 } }),
  "forged tensor": ({ Tensor }) => Object.create(Tensor.prototype),
  "copied tensor": ({ tensor }) => ({ ...tensor([1]) }),
  tensor: ({ ones }, random) => {
    const shape = Array.from({ length: random.int(0, 5) }, () => random.int(0, 4));
    return ones(shape, { dtype: random.pick(["bool", "uint8", "int64", "uint64", "float16", "float32", "float64"]) });
  },
  "quantized tensor": ({ ones }, random) =>
    ones([random.int(0, 3), random.int(1, 40)]).quantize(random.pick(["q2s", "q8s", "e2m1"])),
};
