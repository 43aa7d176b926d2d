// The same row without its schema.
import * as chat from "./chat.mjs";

export const { load } = chat;

export const prepare = (row) => chat.prepare({ ...row, params: { ...row.params, constrained: false } });
