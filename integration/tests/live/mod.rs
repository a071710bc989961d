//! The tools on the running kernel, with the system's own commands as oracles.

mod cgroups;
mod cron;
mod disk_usage;
mod dmesg;
mod file_access;
mod file_listing;
mod file_packages;
mod kernel_time;
mod network;
mod network_depth;
mod network_info;
mod packages;
mod processes;
mod sockets;
mod storage;
mod system;
mod threads;
mod users;
mod versions;
mod waits;
