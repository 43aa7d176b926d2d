//! PyTorch's way to describe a convolution.

use super::geometry::{ConvSettings, check_ranks, setting};
use crate::error::{Result, ensure, fail};

#[derive(Clone, Copy)]
pub enum Padding<'a> {
    /// Zeros on both sides.
    Sizes(&'a [usize]),
    /// As many zeros as keep the size. If their number is odd, the extra one goes at the end.
    Same,
}

/// Each list has one value for all spatial dims or one for each.
#[derive(Clone, Copy)]
pub struct ConvOptions<'a> {
    pub stride: &'a [usize],
    pub padding: Padding<'a>,
    pub dilation: &'a [usize],
    pub groups: usize,
    /// Given for a transposed convolution, and only then.
    pub output_padding: Option<&'a [usize]>,
}

impl ConvOptions<'_> {
    /// The settings, and the padding before and after each of `rank` spatial dims.
    pub fn resolve(&self, rank: usize, input: &[usize], weight: &[usize]) -> Result<(ConvSettings, Vec<[isize; 2]>)> {
        let transposed = self.output_padding.is_some();
        check_ranks(rank, input, weight, transposed)?;
        let mut settings = ConvSettings { stride: Vec::new(), dilation: Vec::new(), groups: self.groups, transposed };
        let mut padding = Vec::new();
        for (number, &kernel) in weight[2..].iter().enumerate() {
            let setting = |name, values, least| setting(name, values, least, number, rank);
            let (stride, dilation) = (setting("stride", self.stride, 1)?, setting("dilation", self.dilation, 1)?);
            let [before, after] = match self.padding {
                Padding::Sizes(sizes) => [setting("padding", sizes, 0)?; 2],
                Padding::Same if stride == 1 => {
                    let both = ((kernel as i64 - 1) * dilation).min(i32::MAX.into());
                    [both / 2, both - both / 2]
                }
                Padding::Same => {
                    fail!(Value, "padding \"same\" needs a stride of 1, not {stride}; give the padding as numbers")
                }
            };
            let extra = setting("outputPadding", self.output_padding.unwrap_or(&[0]), 0)?;
            ensure!(
                extra < stride.max(dilation),
                Value,
                "outputPadding {extra} must be less than stride {stride} or dilation {dilation}"
            );
            settings.stride.push(stride as usize);
            settings.dilation.push(dilation as usize);
            padding.push([before as isize, (after - extra) as isize]);
        }
        Ok((settings, padding))
    }
}
