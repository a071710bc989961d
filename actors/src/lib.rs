//! FleetMind's supervised actors, and the links between nodes. Nothing here knows of Linux or MCP.

pub mod executor;
pub mod fleet;
pub mod history;
pub mod mesh;
pub mod nats;
pub mod orders;
pub mod supervisor;
pub mod token;

#[cfg(any(test, fuzzing))]
pub mod fuzzing;
