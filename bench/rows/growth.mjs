// What ten times the data costs in time and memory, when the rows multiply and when they lengthen.
import { OPERATORS } from "../operators/index.mjs";
import { DTYPES } from "../operators/operands.mjs";
import { seeded } from "../page/values.mjs";
import { ceilingForGrowth } from "./ceilings.mjs";
import { dimsOf, drawnRow, layoutsOf } from "./row.mjs";

const MOST_TIME = 15;
const MOST_MEMORY = 10;

export function* growthRows({ seed, mostValues }) {
  const random = seeded(seed);
  const pick = (list) => list[Math.floor(random() * list.length)];
  for (const [name, operator] of Object.entries(OPERATORS)) {
    for (const dim of dimsOf(operator, 2)) {
      for (const growing of [0, 1]) {
        const fixed = 3 + Math.floor(200 * random() ** 2);
        const taken = DTYPES[operator.dtypes];
        const dtype = pick([taken[0], pick(taken)]);
        const layout = operator.plainOnly ? undefined : pick([undefined, pick(layoutsOf(operator))]);
        const [{ name: _, ...tenth }, row] = [1, 10].map((times) => {
          const shape = [fixed, fixed].with(growing, times * Math.ceil(mostValues / 10 / fixed));
          return drawnRow(name, { shape, dim, dtype, layout });
        });
        yield {
          ...row,
          group: "growth",
          against: { label: "a tenth", ...tenth },
          target: 1 / MOST_TIME,
          orAsCopies: 10,
          mostMemory: MOST_MEMORY,
          ceiling: ceilingForGrowth({ name, dim, layout }),
          brief: true,
        };
      }
    }
  }
}
