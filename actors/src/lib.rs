//! FleetMind's supervised actors. Nothing here knows of Linux or MCP.

pub mod executor;
pub mod token;
