//! Serving the tools: over MCP to clients, and over the link to peers.

pub mod audit;
pub mod http;
pub mod log;
pub mod mcp;
pub mod metrics;
pub mod toolbox;
