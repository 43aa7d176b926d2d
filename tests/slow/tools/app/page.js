import { init } from "tensorlet";
import { maskedSums } from "../report.js";
import Client from "./client.js";

export const dynamic = "force-dynamic";

export default async function Page() {
  await init();
  return (
    <main>
      <output id="server">{maskedSums().join()}</output>
      <Client />
    </main>
  );
}
