//! Computation graphs: built once, optimized, and run many times on inputs of any shape.
//!
//! A [`Graph`] is built node by node. A [`Compilation`] folds its constants, fuses its nodes and prepares its layers,
//! and gives a [`Program`]: a flat list of steps that a [`Run`] walks, and can leave between any two.

mod compile;
mod constants;
mod halves;
mod ir;
mod operator;
pub mod operators;
mod passes;
mod program;
mod rewrite;
mod run;
mod shapes;
mod value;

pub use compile::Compilation;
pub use halves::{halved, narrowed, widened};
pub use ir::{BlockId, Graph, Id};
pub use operator::{Constants, Function, FunctionBody, Operator, Prepared, Rule, same};
pub use program::{Program, Step};
pub use run::Run;
pub use shapes::{Dim, Info, Infos};
pub use value::{Inputs, IntList, Outputs, Value, saturate};
