// Whole models. Such a row names its `contenders` in place of an operator:
//
//   { group: "models", name: "MiniLM-L6, 128 tokens", target: 1.6, threads: 1, params: { tokens: 128 },
//     contenders: { tensorlet: "/bench/page/models/embedder.mjs", ort: "/bench/page/models/embedder-ort.mjs" },
//     async setUp() { return { "/models/": folder }; } }
//
// Each URL is a page module, as page/main.mjs describes; it gets a page of its own, and `prepare` gets the row.
// `setUp` runs in Node, only if the row is chosen, and gives folders to serve. A rival that runs outside the browser is
// a function in place of a URL: `async (row) => microseconds`. With `perSecond: n`, times are shown as n a second.

export const modelRows = [];
