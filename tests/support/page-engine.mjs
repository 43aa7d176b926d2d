/** The engine that `testFaults` and `testSnapshots` take, but for `fill`, from a page that has `evaluate`. */
export function engineOf(page) {
  return {
    pkg: "/pkg/",
    evaluate: (attempt, request) => page.evaluate(attempt, request),
    useHub: (url) =>
      page.evaluate((HF_ENDPOINT) => Object.assign(globalThis, { process: { env: { HF_ENDPOINT } } }) && 0, url),
    entries: () =>
      page.evaluate(async () => {
        const cache = await caches.open("tensorlet-models");
        const describe = async (key) => ({ name: key.url, size: (await (await cache.match(key)).blob()).size });
        return Promise.all((await cache.keys()).map(describe));
      }),
    damage: (name, how) =>
      page.evaluate(
        async ([name, how]) => {
          const cache = await caches.open("tensorlet-models");
          const bytes = new Uint8Array(await (await cache.match(name)).arrayBuffer());
          const half = bytes.length >> 1;
          if (how === "remove") await cache.delete(name);
          else
            await cache.put(
              name,
              new Response(how === "cut" ? bytes.slice(0, half) : bytes.fill(0, half, half + 2 ** 20)),
            );
        },
        [name, how],
      ),
    installFormat1: (entries) =>
      page.evaluate(
        async (entries) => {
          const cache = await caches.open("tensorlet-models");
          for (const { url, body, status, headers } of entries) {
            await cache.put(url, new Response(body && Uint8Array.from(body), { status, headers }));
          }
        },
        entries.map((entry) => ({ ...entry, body: entry.body && [...entry.body] })),
      ),
  };
}
