//! A client of MySQL's protocol. The `mysql` module logs in with it, and `connect` uses it to answer a greeting that
//! another module receives.

pub mod login;
pub mod security;
pub mod wire;

mod password;
