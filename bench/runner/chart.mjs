// A bar chart of speed against onnxruntime-web, on a logarithmic axis, as SVG.
import { rounded } from "./report.mjs";

const [WIDTH, LEFT, RIGHT, TOP, ROW] = [760, 230, 70, 58, 22];
const TICKS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000];
const STYLE = `text{font:13px system-ui,sans-serif;fill:#1f2328}.quiet{fill:#59636e}.page{fill:#fff}.grid{stroke:#d1d9e0}
.mark{stroke:#1f2328;stroke-width:2}.met{fill:#2f7ed8}.missed{fill:#d9822b}
@media(prefers-color-scheme:dark){text{fill:#f0f6fc}.quiet{fill:#9198a1}.page{fill:#0d1117}.grid{stroke:#3d444d}.mark{stroke:#f0f6fc}}`;

const escaped = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");

export function chart(rows) {
  const ratios = [1, ...rows.flatMap(({ ratio, target = 1 }) => [ratio, target])];
  const least = Math.min(...ratios);
  const most = Math.max(...ratios, 2);
  const x = (ratio) => Math.round(LEFT + ((WIDTH - LEFT - RIGHT) * Math.log(ratio / least)) / Math.log(most / least));
  const bottom = TOP + rows.length * ROW;
  const grid = TICKS.filter((tick) => tick >= least && tick <= most).map(
    (tick) =>
      `<path class="grid" d="M${x(tick)} ${TOP}V${bottom}"/><text class="quiet" x="${x(tick)}" y="${bottom + 16}" text-anchor="middle">${tick}x</text>`,
  );
  const bars = rows.map(({ work, ratio, target, result }, i) => {
    const y = TOP + i * ROW;
    const end = Math.max(x(ratio), x(1), x(target ?? 1));
    return [
      `<text x="${LEFT - 10}" y="${y + 16}" text-anchor="end">${escaped(work)}</text>`,
      `<rect class="${result === "missed" ? "missed" : "met"}" x="${x(Math.min(ratio, 1))}" y="${y + 5}" width="${Math.abs(x(ratio) - x(1))}" height="14"/>`,
      target ? `<path class="mark" d="M${x(target)} ${y + 2}v20"/>` : "",
      `<text x="${end + 7}" y="${y + 16}">${rounded(ratio)}x</text>`,
    ].join("");
  });
  return `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${bottom + 28}" width="${WIDTH}" role="img">
<title>Speed against onnxruntime-web</title>
<style>${STYLE}</style>
<rect class="page" width="100%" height="100%"/>
<text x="16" y="24" style="font-weight:600;font-size:15px">Speed against onnxruntime-web</text>
<text class="quiet" x="16" y="43">Longer is faster. A tick marks the target; an orange bar misses it.</text>
${[...grid, ...bars].join("\n")}
</svg>
`;
}
