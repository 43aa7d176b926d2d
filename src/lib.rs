//! Tensors and in-browser inference for JavaScript.
