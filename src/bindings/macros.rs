//! The macros that declare operators and their types. Each also describes what it declares in a comment in
//! wasm-bindgen's `.d.ts` file, from which scripts/operators.mjs writes the TypeScript side.

/// Declares a family of operators as `pub static ENTRIES`.
///
/// ```text
/// operators! {
///     /// The doc comment that users see.
///     method sum(x: Tensor, dim: Option<Ints>; keepdim: bool = false) -> Tensor { ops::sum(&x, ..) }
/// }
/// ```
/// An entry is a `method` or `getter`, whose first parameter is the receiver, or a `function`. Parameters after the `;`
/// are the keys of the trailing options object. Names become camelCase. A parameter's type is an [`Arg`](super::Arg).
/// A method whose one other parameter is a [`Rest`](super::Rest) takes any number of arguments.
/// The body gives a `Result` of any [`Output`](super::Output); the return type only names it for TypeScript.
macro_rules! operators {
    ($(
        $(#[doc = $doc:literal])+
        $kind:ident $name:ident(
            $($param:ident: $type:ty $(= $default:expr)?),*
            $(; $($option:ident: $option_type:ty $(= $option_default:expr)?),+)? $(,)?
        ) -> $returns:ty $body:block
    )+) => {
        pub static ENTRIES: &[$crate::bindings::operators::OperatorEntry] = &[$(
            |list| {
                #[allow(unused_mut, unused_variables, reason = "an operator may have no arguments")]
                let mut places = 0u32..;
                $(let $param: $type = $crate::bindings::macros::argument!(list, places, $param $(, $default)?);)*
                $($(let $option: $option_type =
                    $crate::bindings::macros::argument!(list, places, $option $(, $option_default)?);)+)?
                let result: $crate::error::Result<_> = $body;
                $crate::bindings::Output::send(result?, list.list)
            }
        ),+];

        $crate::bindings::macros::describe!("family\n", module_path!(), $(
            "\n@entry ", stringify!($kind), " ", stringify!($name), "\n@returns ", stringify!($returns),
            $("\n@param ", stringify!($param), ": ", stringify!($type), $(" = ", stringify!($default),)?)*
            $($("\n@option ", stringify!($option), ": ", stringify!($option_type), $(" = ", stringify!($option_default),)?)+)?
            $("\n@doc", $doc,)+
        )+);
    };
}

macro_rules! argument {
    ($list:ident, $places:ident, $name:ident) => {
        $crate::bindings::Arg::among($list, $places.next().unwrap_or(0), stringify!($name))?
    };
    ($list:ident, $places:ident, $name:ident, $default:expr) => {
        match $crate::bindings::macros::argument!($list, $places, $name) {
            Some(value) => value,
            None => $default,
        }
    };
}

macro_rules! describe {
    ($($text:tt)+) => {
        const _: () = {
            #[wasm_bindgen::prelude::wasm_bindgen(typescript_custom_section)]
            const DESCRIPTION: &str = concat!("/*tensorlet ", $($text)+ "\n*/");
        };
    };
}

/// Adds a TypeScript declaration to the package: `typescript!("/** Doc. */ export type Name = ...;")`.
macro_rules! typescript {
    ($declaration:expr) => {
        const _: () = {
            #[wasm_bindgen::prelude::wasm_bindgen(typescript_custom_section)]
            const DECLARATION: &str = concat!("//tensorlet begin\n", $declaration, "\n//tensorlet end");
        };
    };
}

/// Lets an enum be an argument that is one of some strings: `choices!(PadMode { "constant" => Constant, .. })`.
macro_rules! choices {
    ($name:ident { $($text:literal => $variant:ident),+ $(,)? }) => {
        impl $crate::bindings::Arg for $name {
            fn read(value: &$crate::bindings::RawArg) -> $crate::error::Result<Self> {
                Ok([$(Self::$variant),+][value.choice(&[$($text),+])?])
            }
        }
        $crate::bindings::macros::typescript!(concat!("export type ", stringify!($name), " =", $(" | \"", $text, "\"",)+ ";"));
    };
}

/// Declares an object of tensors that can be an argument or a result: `tensor_record!(Sorted { values, indices })`.
macro_rules! tensor_record {
    ($name:ident { $first:ident $(, $rest:ident)+ }) => {
        pub struct $name {
            pub $first: $crate::tensor::Tensor,
            $(pub $rest: $crate::tensor::Tensor,)+
        }
        const _: () = {
            use $crate::bindings::{Arg, Arguments, Output, RawArg, macros::argument};
            const KEYS: &str = concat!(stringify!($first), $(" ", stringify!($rest),)+);
            impl Arg for $name {
                fn read(value: &RawArg) -> $crate::error::Result<Self> {
                    let fields = value.fields(KEYS)?.ok_or_else(|| value.refuse(stringify!({ $first $(, $rest)+ })))?;
                    let list = &Arguments::of(&fields);
                    let mut places = 0..;
                    Ok(Self { $first: argument!(list, places, $first), $($rest: argument!(list, places, $rest),)+ })
                }
            }
            impl Output for $name {
                fn send(self, list: &js_sys::Array) -> $crate::error::Result<i32> {
                    vec![self.$first, $(self.$rest,)+].send(list)
                }
            }
        };
        $crate::bindings::macros::typescript!(concat!(
            "export interface ", stringify!($name), " { ", stringify!($first), ": Tensor; ",
            $(stringify!($rest), ": Tensor; ",)+ "}"
        ));
    };
}

pub(crate) use {argument, choices, describe, operators, tensor_record, typescript};
