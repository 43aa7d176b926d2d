import { activations, elementwise } from "./elementwise.mjs";
import { inAndOut, properties } from "./in-and-out.mjs";
import { layers, products } from "./layers.mjs";
import { linearAlgebra } from "./linear-algebra.mjs";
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
  linearAlgebra,
  layers,
};
export const OPERATORS = Object.assign({}, ...Object.values(FAMILIES));
