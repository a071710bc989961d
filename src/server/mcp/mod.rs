//! The Model Context Protocol: one stateless JSON-RPC dispatcher, the same for HTTP and stdio.

mod catalogue;
mod dispatch;
mod message;
mod revision;
pub mod stdio;

pub use catalogue::{INSTRUCTIONS, definition};
pub use dispatch::{Dispatcher, Notifier};
pub use message::{Reply, Status, parse};
pub use revision::Headers;

/// The size limit of an HTTP body, and of a line on stdio.
pub const MAX_MESSAGE_BYTES: usize = 1 << 20;
