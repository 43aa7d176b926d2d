//! The operators that passes recognize, or that shapes are inferred through. Any other is a [`super::Function`].
//!
//! Where a comment starts with a list such as `[x, weight, bias?]`, those are the operator's inputs. A `?` marks an
//! optional one.

mod attention;
mod cache;
mod chain;
mod convolution;
mod elementwise;
mod join;
mod linear;
mod norm;
mod quantize;
mod reduce;
mod rotate;
mod row_wise;
mod sizes;
mod slice;
mod views;

pub use attention::{AttentionLink, AttentionOperator};
pub use cache::{Append, Hold};
pub use chain::Chained;
pub use convolution::{Convolution, IntegerConvolution, PaddingRule};
pub use elementwise::{Activate, Binary, Cast, Unary, Where};
pub use join::{Concat, Split};
pub use linear::{IntegerMatMul, LinearOperator, Linears, MatMul};
pub use norm::{Norm, Softmax};
pub use quantize::{Dequantize, DynamicQuantize, Granularity, Quantize};
pub use reduce::{ReduceKind, ReduceOperator};
pub use rotate::Rotate;
pub use row_wise::{MAX_RESULTS, Progress, RowLayer, RowOperand, RowResult, RowWise};
pub use sizes::{ShapeOf, SizeList, SizeSource};
pub use slice::{Gather, Slice};
pub use views::{Expand, Reshape, Squeeze, Transpose, Unsqueeze};
