//! What a tool answers with, and how that is made to fit.

pub mod budget;
mod gap;

pub use gap::Unavailable;
