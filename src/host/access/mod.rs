//! Reaching a path as the kernel would, and telling what a user may do with it.

mod accounts;
mod acl;
mod denied;
mod rules;
mod step;
mod way;

pub use accounts::{Account, Accounts};
pub use acl::Acl;
#[cfg(any(test, fuzzing))]
pub use acl::fuzz as fuzz_acl;
pub use rules::{Access, Denial, EXECUTE, Judge, READ, WRITE};
pub use step::{Inode, Step};
pub use way::{Stop, Walker, Way};
