//! A tensor as text.

use crate::error::List;
use crate::tensor::{DType, Region, Scalar, Tensor};
use std::fmt::Write;

/// A tensor of more elements shows only both ends of each dim.
const SHOWN_WHOLE: usize = 200;
const EDGE: usize = 3;
/// Many short dims could still make the text huge.
const MAX_TEXT: usize = 8192;

pub fn to_string(x: &Tensor) -> String {
    let mut text = String::from("tensor(");
    if x.numel() == 0 {
        text += "[]";
    } else {
        write_dim(&mut text, x, 0, x.layout().offset);
    }
    write!(text, ", shape={}, dtype={})", List(x.shape()), x.dtype_name()).ok();
    text
}

fn write_dim(text: &mut String, x: &Tensor, dim: usize, offset: usize) {
    let Some((size, stride)) = x.layout().dims().nth(dim) else {
        return write_element(text, x, offset);
    };
    text.push('[');
    let mut index = 0;
    while index < size {
        if index > 0 {
            let indent = if dim + 1 == x.rank() { 1 } else { "tensor([".len() + dim };
            *text += if indent == 1 { "," } else { ",\n" };
            (0..indent).for_each(|_| text.push(' '));
        }
        let skips_middle = x.numel() > SHOWN_WHOLE && index == EDGE && size > 2 * EDGE;
        if text.len() > MAX_TEXT || skips_middle {
            *text += "...";
            index = if skips_middle { size - EDGE } else { size };
        } else {
            write_dim(text, x, dim + 1, offset.wrapping_add_signed(index as isize * stride));
            index += 1;
        }
    }
    text.push(']');
}

fn write_element(text: &mut String, x: &Tensor, offset: usize) {
    let element = &mut [0; 8][..x.dtype().width()];
    x.read_region(&Region::line(offset, 1, 1), x.dtype(), element);
    match Scalar::of_element(x.dtype(), element) {
        Scalar::Number(value) if value.is_infinite() => {
            write!(text, "{}Infinity", if value < 0.0 { "-" } else { "" })
        }
        Scalar::Number(value) => {
            // The shortest digits that name a float32, without the noise that widening it adds.
            let plain = value == 0.0 || (1e-6..1e15).contains(&value.abs());
            match (x.dtype() == DType::F64, plain) {
                (true, true) => write!(text, "{value}"),
                (true, false) => write!(text, "{value:e}"),
                (false, true) => write!(text, "{}", value as f32),
                (false, false) => write!(text, "{:e}", value as f32),
            }
        }
        other => write!(text, "{other}"),
    }
    .ok();
}
