// A server of the checkout that also stands in for Hugging Face, with the real models that the demos and the docs name.
import { root, serve } from "../support/server.mjs";
import { chatFolder, embedderFolder, rerankerFolder } from "./real-models.mjs";

const CORS = { "access-control-allow-origin": "*" };

/** `embedders` are the ids of more models to serve. Call `standInForHub(page)` before the page loads one. */
export async function serveWithHub(routes, embedders = []) {
  const folders = {
    "/": root,
    "/cross-encoder/ms-marco-MiniLM-L6-v2/resolve/main/": await rerankerFolder(),
    "/HuggingFaceTB/SmolLM2-135M-Instruct/resolve/main/": await chatFolder(),
  };
  for (const id of ["sentence-transformers/all-MiniLM-L6-v2", ...embedders]) {
    folders[`/${id}/resolve/main/`] = await embedderFolder(id);
  }
  const server = await serve(folders, { routes, isolated: true, headers: CORS });
  // A redirect, as the weights are too large to pass through Playwright.
  const redirect = (route) => {
    const location = server.url + new URL(route.request().url()).pathname;
    return route.fulfill({ status: 302, headers: { ...CORS, location } });
  };
  return { ...server, standInForHub: (page) => page.context().route("https://huggingface.co/**", redirect) };
}
