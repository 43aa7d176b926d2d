import { activations, elementwise } from "./elementwise.mjs";
import { layers, products } from "./layers.mjs";
import { copies, inAndOut, indexing, views } from "./movement.mjs";
import { normalizations, reductions } from "./reductions.mjs";

export const FAMILIES = {
  reductions,
  normalizations,
  indexing,
  copies,
  views,
  inAndOut,
  elementwise,
  activations,
  products,
  layers,
};
export const OPERATORS = Object.assign({}, ...Object.values(FAMILIES));
