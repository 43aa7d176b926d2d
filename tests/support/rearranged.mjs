// The same values in other places in memory, for a tensor of two dims or more.
import { cat } from "./library.mjs";

export const LAYOUTS = {
  rows: (t) => t.contiguous(),
  columns: (t) => t.transpose(-1, -2).contiguous().transpose(-1, -2),
  flipped: (t) => t.flip([-2]).contiguous().flip([-2]),
  sliced: (t) => cat([t.slice(-1, 0, 1), t], -1).slice(-1, 1),
  stepped: (t) =>
    t
      .unsqueeze(-1)
      .expand([...t.shape, 2])
      .contiguous()
      .select(-1, 1),
  channelsLast: (t) => t.transpose(1, -1).contiguous().transpose(1, -1),
};
