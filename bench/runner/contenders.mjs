// Who takes part in a row.
import { OPERATORS } from "../operators/index.mjs";
import { DTYPES } from "../operators/operands.mjs";

const allButBfloat = DTYPES.all.filter((dtype) => dtype !== "bfloat16");

export const PEERS = {
  ort: { title: "onnxruntime-web", package: "onnxruntime-web", dtypes: allButBfloat },
  tfjs: { title: "TensorFlow.js", package: "@tensorflow/tfjs-backend-wasm", dtypes: ["float32", "int32", "bool"] },
  numpy: { title: "numpy-ts", package: "numpy-ts", dtypes: allButBfloat },
  jax: {
    title: "jax-js",
    package: "@jax-js/jax",
    dtypes: ["float16", "float32", "float64", "int32", "uint32", "bool"],
  },
};

export const moduleOf = (library) => `/bench/page/libraries/${library}.mjs`;
export const isPacked = (row) => Object.values(row.inputs ?? {}).some((input) => input.quantize);

function peersOf(row) {
  if (row.against) return [];
  if (row.peers) return row.peers;
  if (isPacked(row)) return [];
  const dtypes = [...Object.values(row.inputs).map((input) => input.dtype), row.params?.dtype, row.params?.to];
  const takes = (peer) => dtypes.every((dtype) => !dtype || dtype === "index" || PEERS[peer].dtypes.includes(dtype));
  return Object.keys(PEERS).filter((peer) => OPERATORS[row.operator][peer] && takes(peer));
}

/** Each has a `role` (ours, peer, against or limit), a `name`, a page module or function as `source`, and its `work`. */
export function contendersOf(row, { peers, threads: defaultThreads, limits }, relaxedSimd) {
  const threads = row.threads ?? defaultThreads;
  const contender = (role, name, source, work = row, more = {}) => ({ role, name, source, work, threads, ...more });
  const wanted = (peer) => peers === undefined || peers.includes(peer);
  const list = [];
  if (row.contenders) {
    for (const [name, source] of Object.entries(row.contenders)) {
      if (name === "tensorlet" || wanted(name))
        list.push(contender(name === "tensorlet" ? "ours" : "peer", name, source, row, { cold: row.cold }));
    }
  } else {
    list.push(contender("ours", "tensorlet", moduleOf(row.cold ? "cold" : "tensorlet"), row, { cold: row.cold }));
    for (const peer of peersOf(row).filter(wanted)) {
      for (const variant of row.variants?.[peer] ?? [{}])
        list.push(
          contender(
            "peer",
            peer,
            moduleOf(peer),
            { ...row, ...variant },
            { slot: list.filter(({ name }) => name === peer).length },
          ),
        );
    }
  }
  if (row.against) {
    const { label, library = "tensorlet", threads: itsThreads = threads, ...changes } = row.against;
    list.push(contender("against", label, moduleOf(library), { ...row, ...changes }, { threads: itsThreads, slot: 1 }));
  }
  if (row.limit && limits && threads === 1)
    list.push(contender("limit", "limit", moduleOf("limits"), { ...row.limit, relaxedSimd }));
  return list;
}
