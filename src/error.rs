//! The one error type. JavaScript sees it as a `TensorError`.

use std::fmt;

/// The kind of a failure, which is `TensorError.code`. Only JavaScript raises `load`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Dtype,
    Shape,
    Index,
    Value,
    Packing,
    Memory,
    Disposed,
    Format,
    Context,
    Internal,
}

impl Code {
    pub fn name(self) -> &'static str {
        match self {
            Self::Dtype => "dtype",
            Self::Shape => "shape",
            Self::Index => "index",
            Self::Value => "value",
            Self::Packing => "packing",
            Self::Memory => "memory",
            Self::Disposed => "disposed",
            Self::Format => "format",
            Self::Context => "context",
            Self::Internal => "internal",
        }
    }
}

/// Boxed, so that a `Result<Tensor>` is two words.
#[derive(Debug)]
pub struct Error(Box<(Code, String)>);

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    #[cold]
    #[inline(never)]
    pub fn new(code: Code, message: fmt::Arguments) -> Self {
        Self(Box::new((code, fmt::format(message))))
    }

    pub fn code(&self) -> Code {
        self.0.0
    }

    /// Without the operator's name, which the bindings put in front.
    pub fn message(&self) -> &str {
        &self.0.1
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl std::error::Error for Error {}

/// Makes an error: `error!(Shape, "expected {n} dims")`.
macro_rules! error {
    ($code:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::Code::$code, format_args!($($message)+))
    };
}

/// Returns an error.
macro_rules! fail {
    ($($error:tt)+) => {
        return Err($crate::error::error!($($error)+))
    };
}

/// Returns an error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            $crate::error::fail!($($error)+);
        }
    }};
}

pub(crate) use {ensure, error, fail};

/// Shows a shape or another list in a message, as `[2, 3]`.
pub struct List<'a, T>(pub &'a [T]);

impl<T: fmt::Display> fmt::Display for List<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("[")?;
        for (position, item) in self.0.iter().enumerate() {
            if position > 0 {
                f.write_str(", ")?;
            }
            item.fmt(f)?;
        }
        f.write_str("]")
    }
}
