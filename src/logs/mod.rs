//! What every kind of log shares.

pub mod folding;
