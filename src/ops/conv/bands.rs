//! Runs a large convolution in bands of output rows, when its input or output has to be copied or converted. Only one
//! band's copies then exist at a time.

use super::ConvCall;
use super::geometry::ConvDim;
use crate::error::Result;
use crate::ops::tasks::{piece, pieces};
use crate::tensor::{Layout, Tensor};
use std::ops::Range;

/// Roughly how many input and output elements a band has together.
pub const BAND: usize = 1 << 18;
/// Every band reads the whole weight, so it should have at least this many pixels.
const FEWEST_PIXELS: usize = 1024;

/// Runs `convolution`, whose input has any layout and dtype, over bands of images or of its first spatial dim.
pub(super) fn run(convolution: &ConvCall, out: &mut Tensor) -> Result<()> {
    let ConvCall { geometry, rank, input, transposed, .. } = *convolution;
    let batched = |layout: &Layout| if layout.rank() == rank + 2 { layout.clone() } else { layout.inserted(0, 1, 0) };
    let (source, target, dim) = (batched(input.layout()), batched(out.layout()), geometry.dims[3 - rank]);
    // The elements that go with one output position of that dim. `wanted` and `step` count such positions.
    let slice = (input.numel() + out.numel()).div_ceil(geometry.images * dim.output);
    let pixels = geometry.output_plane().min(geometry.input_plane()).div_ceil(dim.output);
    let overlap = if transposed { dim.reach(1) } else { dim.reach(1) / dim.stride };
    let wanted = (BAND / slice).max(FEWEST_PIXELS / pixels).max(overlap.min(BAND) * 4).max(1).next_multiple_of(4);
    let (image_step, step) = ((wanted / dim.output).max(1), wanted.min(dim.output));
    let bands = pieces(dim.output, step);
    for number in 0..geometry.images.div_ceil(image_step) * bands {
        let (images, outputs) =
            (piece(geometry.images, image_step, number / bands), piece(dim.output, step, number % bands));
        let (inputs, padding) = inputs_for(&dim, &outputs, transposed);
        let part = |layout: &Layout, band: &Range<usize>| {
            layout.narrowed(0, images.start, images.len()).narrowed(2, band.start, band.len())
        };
        let input = &input.with_layout(part(&source, &inputs));
        let mut band = ConvCall { input, ..*convolution };
        band.geometry.images = images.len();
        band.geometry.dims[3 - rank] = ConvDim { input: inputs.len(), output: outputs.len(), padding, ..dim };
        let target = part(&target, &outputs);
        let result = band.run(&target.shape)?;
        out.paste(&target, &result, result.layout());
    }
    Ok(())
}

/// The input positions that `outputs` read, at least one, and the padding that lines the two ranges up.
fn inputs_for(dim: &ConvDim, outputs: &Range<usize>, transposed: bool) -> (Range<usize>, isize) {
    let (span, stride) = (dim.reach(1) as isize - 1, dim.stride as isize);
    let (first, last) = match transposed {
        true => (outputs.start as isize + dim.padding, outputs.end as isize - 1 + dim.padding),
        false => (dim.source(outputs.start, 0), dim.source(outputs.end - 1, 0) + span),
    };
    let inside = |input: isize| input.min(dim.input as isize - 1).max(0);
    let (start, end) = match transposed {
        true => (inside((first - span) / stride), inside(last / stride)),
        false => (inside(first), inside(last)),
    };
    (start as usize..end as usize + 1, if transposed { first - start * stride } else { start - first })
}
