// Retries, resumed downloads, and models that change on the server. The same cases run in Node and in Chromium.
import assert from "node:assert/strict";
import { after, beforeEach, describe, test } from "node:test";
import { testFormat1 } from "./format-1.mjs";
import { loadsIn } from "./loads.mjs";
import { modelOf, startHost } from "./model-host.mjs";
import { safetensors } from "./weight-files.mjs";

const PIECE = 2 ** 23;
const [first, second, large] = [modelOf(1), modelOf(2), modelOf(1, { large: true })];
const withExtra = { ...first.files, "extra.json": '{"add": 0.5}' };

/** Ways to serve a model: settings of the host, and whether the model is named by its id on the hub. */
const SERVERS = {
  "the hub": { hub: true },
  "a mirror with no ETags": { hub: true, validator: "none" },
  "a mirror with no API": { hub: true, api: false },
  "a mirror that serves no commits": { hub: true, byCommit: false },
  "a server with ETags": {},
  "a server with dates, which exposes no headers": { validator: "modified", exposes: false },
  "a server that refuses HEAD and ignores ranges": { head: false, ranges: false },
  "a server that refuses ranges": { ranges: "refused" },
  "a server that hangs up on ranges": { ranges: "dropped" },
  "a server of compressed files": { compresses: true },
  "a server with unsteady ETags": { validator: "unsteady", resumes: false },
  "a server with no validators": { validator: "none", resumes: false, blind: true },
};

/** `engine` is as for `testFaults`, with `useHub(url)` and `installFormat1(entries)`. */
export function testSnapshots(engine) {
  return describe("snapshots", async () => {
    const host = await startHost();
    after(host.close);
    const { clear, loads, fails } = loadsIn(engine);
    const [hub, folder] = [{ model: "owner/name" }, { model: host.folder }];
    beforeEach(async () => {
      host.reset();
      host.publish(first.files);
      await engine.useHub(host.url);
      await clear();
    });

    /** Lets `fault` answer the next `times` downloads of the second shard. */
    function onSecondShard(fault, times = Infinity) {
      host.fault = (request) =>
        request.name === "2.safetensors" && request.method === "GET" && times-- > 0 && fault(request);
    }
    function mend() {
      Object.assign(host, { fault: undefined, log: [], paths: [] });
    }
    async function loadsOffline(request, expected) {
      host.offline = true;
      assert.deepEqual((await loads(request, expected)).waits, []);
      host.offline = false;
    }
    /** The cache has a manifest and the pieces of these files, and nothing else. */
    async function assertHoldsOnly(files) {
      const pieces = Object.values(files).reduce((sum, file) => sum + Math.ceil(file.length / PIECE), 0);
      const entries = await engine.entries();
      assert.equal(entries.length, pieces + 1);
      assert.ok(entries.every(({ size }) => size <= PIECE));
    }

    for (const [name, { hub: onHub, resumes = true, blind, ...settings }] of Object.entries(SERVERS)) {
      const request = onHub ? hub : folder;
      const cutOff = async (cutAt) => {
        Object.assign(host, settings);
        onSecondShard(({ send }) => send({ cutAt }));
        await fails(request, "load", /2\.safetensors/);
        mend();
      };

      test(`${name}: a model that is updated after a load was cut off is not mixed with the old one`, async () => {
        await cutOff(-1000);
        host.publish(second.files);
        await loads(request, second.total);
        await loadsOffline(request, second.total);
        await assertHoldsOnly(second.files);
      });

      test(`${name}: the next load ${resumes ? "goes on from a cut" : "starts again after a cut"}`, async () => {
        await cutOff(-100);
        await loads(request, first.total);
        const shards = host.downloads(/safetensors$/);
        if (!resumes) assert.ok(shards.includes("1.safetensors") && shards.includes("2.safetensors"));
        else if (host.ranges === true && !host.compresses)
          assert.match(shards.join(), /^2\.safetensors bytes=[1-9]\d*-$/);
        else if (host.head) assert.ok(!shards.includes("1.safetensors"));
        await loadsOffline(request, first.total);
        await assertHoldsOnly(first.files);
      });

      test(`${name}: one cut does not fail a load, even if the model is updated then`, async () => {
        Object.assign(host, settings);
        onSecondShard(({ send }) => host.publish(second.files) && send({ cutAt: -100 }), 1);
        // A commit's files stay on the hub.
        const expected = onHub && host.api && host.byCommit ? first : second;
        await loads(request, expected.total);
        await loadsOffline(request, expected.total);
      });

      if (blind) continue;
      test(`${name}: an update between two shards gives one version, with or without the cache`, async () => {
        Object.assign(host, settings);
        const expected = onHub && host.api && host.byCommit ? first : second;
        const index = `${onHub ? `${host.url}/owner/name/resolve/main/` : host.folder}model.safetensors.index.json`;
        for (const each of [request, { ...request, options: { cache: false } }, { weights: index }]) {
          host.publish(first.files);
          host.fault = ({ name, method, send }) => {
            if (name !== "1.safetensors" || method !== "GET") return false;
            host.fault = undefined;
            return host.publish(second.files) && send();
          };
          await loads(each, each.weights ? expected.weights : expected.total);
        }
        await loadsOffline(request, expected.total);
      });
    }

    test("the hub is asked for the commit once, and for nothing when the model is cached", async () => {
      const commit = host.publish(first.files);
      await loads(hub, first.total);
      assert.deepEqual(
        host.paths.filter((path) => !path.includes(commit)),
        ["/api/models/owner/name/revision/main?expand=sha"],
      );
      host.publish(withExtra);
      mend();
      await loads(hub, first.total);
      assert.deepEqual(host.paths, []);
      await loads({ ...hub, options: { revision: commit } }, first.total);
      assert.ok(host.paths.every((path) => path.includes(commit)));
    });

    test("a new commit costs only the files that it changed, and an offline try loses nothing", async () => {
      onSecondShard(({ send }) => send({ cutAt: -100 }));
      await fails(hub, "load");
      host.offline = true;
      await fails(hub, "load");
      host.offline = false;
      host.publish(withExtra);
      mend();
      await loads(hub, first.total + 0.5);
      assert.match(host.downloads().join(), /^extra\.json,2\.safetensors bytes=[1-9]\d*-$/);
    });

    test("a 404 that no commit pins is asked about again, and holds while there is no better answer", async () => {
      await loads(folder, first.total);
      host.publish(withExtra);
      await loadsOffline(folder, first.total);
      const page = (to) => to.writeHead(200, { "content-type": "text/html" }).end("<html>Log in");
      for (const fault of [(to) => to.writeHead(503).end(), page, (to) => to]) {
        host.fault = ({ response }) => fault(response);
        await loads(folder, first.total);
      }
      mend();
      await loads(folder, first.total + 0.5);
      assert.deepEqual(host.downloads(/safetensors$/), []);
      await loadsOffline(folder, first.total + 0.5);
    });

    test("a file that appears brings its own version of the others, and the old model loads until then", async () => {
      await loads(folder, first.total);
      const files = { ...second.files, "extra.json": withExtra["extra.json"] };
      host.publish(files);
      onSecondShard(({ send }) => send({ cutAt: 100_000 }));
      await fails(folder, "load");
      await loadsOffline(folder, first.total);
      mend();
      await loads(folder, second.total + 0.5);
      await assertHoldsOnly(files);
    });

    test("passing errors are tried again, after as long as the server asks", async () => {
      const date = (seconds) => new Date(1e12 + 1000 * seconds).toUTCString();
      const answers = [
        [429, { "retry-after": "7" }],
        [503, { "retry-after": date(9), date: date(0) }],
        [429, { ratelimit: '"resolvers";r=0;t=55' }],
      ];
      for (const request of [folder, { weights: `${host.folder}model.safetensors.index.json` }]) {
        const left = [...answers];
        const exposed = (to) => to.setHeader("access-control-expose-headers", "*");
        onSecondShard(
          ({ response }) =>
            exposed(response)
              .writeHead(...left.shift())
              .end(),
          left.length,
        );
        const { waits } = await loads(request, request.weights ? first.weights : first.total);
        assert.deepEqual(waits, [7000, 9000, 55_000]);
      }
    });

    test("retries come ever later and then end, and a lasting refusal has none", async () => {
      onSecondShard(({ response }) => response.writeHead(502).end());
      const { waits } = await fails(folder, "load", /502/);
      assert.deepEqual(
        waits.map((wait) => Math.floor(Math.log2(wait / 250))),
        [0, 1, 2, 3],
      );
      onSecondShard(({ response }) => response.writeHead(429, { "retry-after": "3600" }).end());
      assert.deepEqual((await fails(folder, "load", /429.* try again in 3600 s/)).waits, []);
      onSecondShard(({ response }) => response.writeHead(403).end());
      assert.deepEqual((await fails(folder, "load", /403/)).waits, []);
    });

    test("a download that gets further after each cut is not given up", async () => {
      let cutAt = 0;
      onSecondShard(({ send }) => {
        cutAt += 20_000;
        return send({ cutAt });
      }, 8);
      await loads({ weights: `${host.folder}2.safetensors` }, first.weights - 1000);
      assert.equal(host.downloads().filter((download) => download.includes("bytes=")).length, 8);
    });

    test("a cancelled download goes on from its last byte", async () => {
      host.publish(large.files);
      onSecondShard(({ send }) => send({ stallAt: 10e6 }));
      await fails({ ...hub, abortAt: 9e6 }, "AbortError");
      mend();
      await loads(hub, large.total);
      assert.ok(
        Number(
          host
            .downloads()
            .join()
            .match(/^2\.safetensors bytes=(\d+)-$/)[1],
        ) > 8.99e6,
      );
      await assertHoldsOnly(large.files);
    });

    const damageOne = async (how) =>
      engine.damage((await engine.entries()).find(({ size }) => size === PIECE).name, how);

    test("a damaged piece is noticed, and only it is downloaded again, at the cached commit", async () => {
      host.publish(large.files);
      await loads(hub, large.total);
      host.publish(second.files);
      for (const how of ["zero", "cut", "remove"]) {
        await damageOne(how);
        host.offline = true;
        await fails(hub, "load", /2\.safetensors.*damaged/);
        host.offline = false;
        mend();
        await loads(hub, large.total);
        assert.match(host.downloads().join(), /^2\.safetensors bytes=(0-8388607|8388608-16777215)$/);
        await loadsOffline(hub, large.total);
      }
    });

    test("a damaged piece that the server cannot give brings the whole model anew", async () => {
      const updated = modelOf(2, { large: true });
      host.publish(large.files);
      await loads(folder, large.total);
      await damageOne("zero");
      host.ranges = false;
      await loads(folder, large.total);
      await loadsOffline(folder, large.total);
      await damageOne("zero");
      host.ranges = true;
      host.publish(updated.files);
      await loads(folder, updated.total);
      await assertHoldsOnly(updated.files);
    });

    test("loads that run at once leave one whole model", async () => {
      const loadThrice = async ({ pkg, model }) => {
        const { withModelFiles } = await import(`${pkg}models/files.js`);
        const settings = (files) => Promise.all([files.json("config.json"), files.optionalJson("extra.json")]);
        const weights = (files) => files.weights();
        await Promise.all([weights, settings, weights].map((load) => withModelFiles("load", model, {}, load)));
      };
      await engine.evaluate(loadThrice, { pkg: engine.pkg, ...hub });
      await loadsOffline(hub, first.total);
      await assertHoldsOnly(first.files);
    });

    test("loads that end at the same moment keep each other's files", async () => {
      const loadTogether = async ({ pkg, model }) => {
        const { withModelFiles } = await import(`${pkg}models/files.js`);
        const reads = [
          (files) => files.json("config.json"),
          (files) => files.optionalJson("extra.json"),
          (files) => files.weights(),
        ];
        let [left, release] = [reads.length];
        const allRead = new Promise((resolve) => {
          release = resolve;
        });
        const load = (read) => async (files) => {
          await read(files);
          if (--left === 0) release();
          await allRead;
          return { dispose() {} };
        };
        await Promise.all(reads.map((read) => withModelFiles("load", model, {}, load(read))));
      };
      await engine.evaluate(loadTogether, { pkg: engine.pkg, ...hub });
      await loadsOffline(hub, first.total);
      await assertHoldsOnly(first.files);
    });

    test("shards that cannot fit together are refused by their headers, and nothing of them is kept", async () => {
      const shard = (name) => safetensors({ [name]: { dtype: "F32", shape: [375, 1e6], data_offsets: [0, 1.5e9] } });
      const weight_map = { a: "a.safetensors", b: "b.safetensors", c: "c.safetensors" };
      const index = JSON.stringify({ metadata: { total_size: 4.5e9 }, weight_map });
      host.validator = "none";
      host.publish({ "config.json": first.files["config.json"], "model.safetensors.index.json": index });
      host.fault = ({ name, method, response }) =>
        /^.\.safetensors/.test(name) &&
        method === "GET" &&
        (response.write(Buffer.concat([shard(name[0]), Buffer.alloc(2000)])) || true);
      await fails(folder, "memory", /the 3 shards: the tensors need 4\.50 GB.* as q8_0/);
      assert.deepEqual(await engine.entries(), []);
    });

    testFormat1(engine, host);
  });
}
