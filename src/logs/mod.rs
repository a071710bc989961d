//! What every kind of log shares: the arguments that choose entries, and making rows or patterns of those.

mod causes;
mod collect;
pub mod folding;
mod request;
mod rows;
mod summary;
mod words;

pub use causes::cause_in;
pub use collect::{Output, collect};
pub use request::{Arguments, Request};
pub use rows::{Page, Row};
