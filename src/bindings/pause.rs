//! The clock by which long work stops, to give the event loop a turn.

use crate::graph::Step;
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_namespace = performance)]
    pub fn now() -> f64;
}

/// Tells [`crate::graph::Run::advance`] to stop once so much time has passed.
pub fn pause_after(milliseconds: f64) -> impl FnMut(&Step) -> bool {
    let deadline = now() + milliseconds;
    move |step| !step.is_light() && now() >= deadline
}
