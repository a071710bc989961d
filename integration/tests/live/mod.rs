//! The tools on the running kernel, with the system's own commands as oracles.

mod dmesg;
mod network;
mod processes;
mod sockets;
mod storage;
mod system;
