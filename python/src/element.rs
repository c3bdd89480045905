//! The types and operators of reductions, by name.

use persica::{Operator, Reduction, bf16, f16};
use pyo3::prelude::*;

use crate::errors::refuse;

/// The type of a tensor's elements, as far as reductions care.
#[derive(Clone, Copy, PartialEq)]
pub enum Element {
    Signed { bits: usize },
    Unsigned { bits: usize },
    Float { bits: usize },
    BFloat16,
    Other,
}

type MakeReduction = fn(Operator) -> Reduction<'static>;

const TYPES: [(&str, Element, MakeReduction); 12] = [
    ("int8", Element::Signed { bits: 8 }, Reduction::of::<i8>),
    ("int16", Element::Signed { bits: 16 }, Reduction::of::<i16>),
    ("int32", Element::Signed { bits: 32 }, Reduction::of::<i32>),
    ("int64", Element::Signed { bits: 64 }, Reduction::of::<i64>),
    ("uint8", Element::Unsigned { bits: 8 }, Reduction::of::<u8>),
    ("uint16", Element::Unsigned { bits: 16 }, Reduction::of::<u16>),
    ("uint32", Element::Unsigned { bits: 32 }, Reduction::of::<u32>),
    ("uint64", Element::Unsigned { bits: 64 }, Reduction::of::<u64>),
    ("float16", Element::Float { bits: 16 }, Reduction::of::<f16>),
    ("bfloat16", Element::BFloat16, Reduction::of::<bf16>),
    ("float32", Element::Float { bits: 32 }, Reduction::of::<f32>),
    ("float64", Element::Float { bits: 64 }, Reduction::of::<f64>),
];

/// `dtype`, if it is given, overrides the `elements` of the call's buffers.
pub fn reduction(op: &str, dtype: Option<&str>, elements: &[Element]) -> PyResult<Reduction<'static>> {
    let operator = match op {
        "sum" => Operator::Sum,
        "product" => Operator::Product,
        "min" => Operator::Min,
        "max" => Operator::Max,
        "and" => Operator::And,
        "or" => Operator::Or,
        "xor" => Operator::Xor,
        _ => return Err(refuse(format!("op is one of sum, product, min, max, and, or and xor, not {op:?}"))),
    };
    let found = TYPES.iter().find(|(name, element, _)| match dtype {
        Some(dtype) => *name == dtype,
        None => elements.iter().all(|other| other == element),
    });
    found.map(|(.., make)| make(operator)).ok_or_else(|| {
        let names = TYPES.map(|(name, ..)| name).join(", ");
        refuse(format!("a reduction needs data of one type, or a dtype that names it, from: {names}"))
    })
}
