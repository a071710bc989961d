//! What depends on how FleetMind was installed and started: the snap, confinement, and where the token is kept.

pub mod confine;
pub mod snap;
pub mod snap_token;
pub mod token;
