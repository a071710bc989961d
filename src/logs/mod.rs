//! What every kind of log shares: the arguments that choose entries, and making rows or patterns of those.

mod abridging;
mod blamed_files;
mod causes;
mod collect;
mod file_rows;
pub mod folding;
mod request;
mod rows;
mod summary;
mod words;

pub use causes::cause_in;
pub use collect::{Output, collect};
pub use file_rows::{FileOutput, FileRow};
pub use request::{Arguments, MAX_LINES, Request};
pub use rows::{Page, Row};
