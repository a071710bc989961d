//! What depends on how FleetMind was installed and started: the snap, confinement, where the token is kept, and
//! the access that each data source takes.

pub mod confine;
pub mod program;
pub mod service_unit;
pub mod snap;
pub mod snap_token;
pub mod source;
pub mod sources;
pub mod token;
