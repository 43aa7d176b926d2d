import { serverReport } from "../report.js";
import Client from "./client.js";

export const dynamic = "force-dynamic";

export default async function Page() {
  return (
    <main>
      <output id="server">{await serverReport()}</output>
      <Client />
    </main>
  );
}
