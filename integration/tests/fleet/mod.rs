//! Real daemons in a mesh.

mod links;
mod membership;
mod partitions;
mod queries;
