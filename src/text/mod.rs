//! Text as such: decoding, escaping, shortening and redacting it, and matching names against it.

pub mod glob;
pub mod json;
pub mod origin;
pub mod printable;
pub mod readable;
pub mod redact;
pub mod suggest;
