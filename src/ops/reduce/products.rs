//! The kernels of integer products, which wrap at 64 bits. They take one element at a time: no vector unit that wasm
//! can reach multiplies 64-bit lanes, and imitating that is several times slower.
#![expect(unsafe_code)]

use super::kernels::{ReduceBlock, ReduceKernel};
use super::reduction::ReduceKernels;
use crate::tensor::DType;
use num_traits::AsPrimitive;
use seq_macro::seq;

pub fn fold(reads: DType) -> ReduceKernels {
    const fn of<T: AsPrimitive<i64>>() -> ReduceKernels {
        const fn kernel(run: unsafe fn(&ReduceBlock)) -> ReduceKernel {
            ReduceKernel { run, writes: DType::I64 }
        }
        ReduceKernels {
            along: kernel(along::<T>),
            across: kernel(across::<T>),
            merge: kernel(across::<i64>),
            merge_along: kernel(along::<i64>),
        }
    }
    *match reads {
        DType::U8 => const { &of::<u8>() },
        DType::I8 => const { &of::<i8>() },
        DType::U16 => const { &of::<u16>() },
        DType::I16 => const { &of::<i16>() },
        DType::U32 => const { &of::<u32>() },
        DType::I32 => const { &of::<i32>() },
        _ => const { &of::<i64>() },
    }
}

/// Volatile, to keep the compiler from vectorizing the loops that call it.
#[inline(always)]
unsafe fn read<T: AsPrimitive<i64>>(at: *const T) -> i64 {
    unsafe { at.read_volatile() }.as_()
}

#[inline(never)]
unsafe fn along<T: AsPrimitive<i64>>(&ReduceBlock { data, rows, cols, stride, out, .. }: &ReduceBlock) {
    for row in 0..rows {
        // SAFETY: `ReduceBlock` promises the rows, and space for their results.
        unsafe {
            let mut at = data.add(row * stride).cast::<T>();
            let (groups_end, end) = (at.add(cols - cols % 8), at.add(cols));
            seq!(I in 0..4 { let mut product~I = 1i64; });
            while at != groups_end {
                seq!(I in 0..4 { product~I = product~I.wrapping_mul(read(at.add(I)).wrapping_mul(read(at.add(I + 4)))); });
                at = at.add(8);
            }
            let mut product = product0.wrapping_mul(product1).wrapping_mul(product2.wrapping_mul(product3));
            while at != end {
                (product, at) = (product.wrapping_mul(read(at)), at.add(1));
            }
            out.cast::<i64>().add(row).write_unaligned(product);
        }
    }
}

#[inline(never)]
unsafe fn across<T: AsPrimitive<i64>>(&ReduceBlock { data, rows, cols, stride, rows_before, out, .. }: &ReduceBlock) {
    // SAFETY: `ReduceBlock` promises the rows, and space for the columns' results.
    unsafe {
        let (mut top, mut slot) = (data.cast::<T>(), out.cast::<i64>());
        let so_far = |slot: *mut i64| if rows_before == 0 { 1 } else { slot.read_unaligned() };
        macro_rules! columns {
            ($times:expr, $count:literal) => {
                for _ in 0..$times {
                    let mut products = seq!(I in 0..$count { [#(so_far(slot.add(I)),)*] });
                    let mut at = top;
                    for _ in 0..rows {
                        seq!(I in 0..$count { products[I] = products[I].wrapping_mul(read(at.add(I))); });
                        at = at.wrapping_byte_add(stride);
                    }
                    seq!(I in 0..$count { slot.add(I).write_unaligned(products[I]); });
                    (top, slot) = (top.wrapping_add($count), slot.add($count));
                }
            };
        }
        columns!(cols / 6, 6);
        columns!(cols % 6, 1);
    }
}
