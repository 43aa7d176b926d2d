//! Rewrites that make a graph faster and leave its results as they are, within rounding.

use super::Graph;
use crate::error::Result;

pub type Pass = fn(&mut Graph) -> Result<()>;

/// These clear away what exporters put between the operators that matter.
pub const SIMPLIFICATIONS: &[Pass] = &[];

pub const FUSIONS: &[Pass] = &[];
