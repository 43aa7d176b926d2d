// A server of the checkout that also stands in for Hugging Face, with the real models that the demos and the docs name.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { root, serve } from "../support/server.mjs";
import { chatFolder, embedderFolder, rerankerFolder } from "./real-models.mjs";

/** `embedders` are the ids of more models to serve. */
export async function serveWithHub(routes, embedders = []) {
  const folders = {
    "/": root,
    "/cross-encoder/ms-marco-MiniLM-L6-v2/resolve/main/": await rerankerFolder(),
    "/HuggingFaceTB/SmolLM2-135M-Instruct/resolve/main/": await chatFolder(),
  };
  for (const id of ["sentence-transformers/all-MiniLM-L6-v2", ...embedders]) {
    folders[`/${id}/resolve/main/`] = await embedderFolder(id);
  }
  // The library is pointed at this server, so that no request has to be intercepted.
  const hub = readFileSync(join(root, "pkg/files/hub.js"), "utf8").replace(
    '"https://huggingface.co"',
    "location.origin",
  );
  return serve(folders, { routes: { ...routes, "/pkg/files/hub.js": hub }, isolated: true });
}
