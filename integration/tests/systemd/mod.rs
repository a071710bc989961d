//! The systemd and journal tools, on a real systemd, with its own commands as oracles.

mod boot;
mod bus;
mod journal;
mod units;
