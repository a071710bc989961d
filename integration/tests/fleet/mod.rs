//! Real daemons in a mesh, and on a real NATS broker.

mod beside;
mod broker_access;
mod broker_faults;
mod broker_traffic;
mod every_tool;
mod links;
mod membership;
mod merge_limits;
mod node_life;
mod orders;
mod partitions;
mod queries;
mod renaming;
mod scrapes;
