import { activations, elementwise } from "./elementwise.mjs";
import { inAndOut, properties } from "./in-and-out.mjs";
import { layers, products } from "./layers.mjs";
import { copies, indexing, views } from "./movement.mjs";
import { normalizations, reductions } from "./reductions.mjs";
import { statistics } from "./statistics.mjs";

export const FAMILIES = {
  reductions,
  normalizations,
  statistics,
  indexing,
  copies,
  views,
  inAndOut,
  properties,
  elementwise,
  activations,
  products,
  layers,
};
export const OPERATORS = Object.assign({}, ...Object.values(FAMILIES));
