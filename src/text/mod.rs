//! Handling text: decoding, escaping, shortening and redacting it, and matching names against it.

pub mod diff;
pub mod glob;
pub mod json;
pub mod origin;
pub mod printable;
pub mod readable;
pub mod redact;
mod shorten;
pub mod sql;
pub mod suggest;

use std::borrow::Cow;

pub use shorten::shorten_text;

/// The text of a file or a variable, as an editor on any system may have saved it.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// The text of one of the host's own files. Those are never UTF-16, even when junk from firmware starts like its byte
/// order mark.
pub fn decode_utf8(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode_with_bom_removal(bytes).0
}
