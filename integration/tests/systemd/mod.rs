//! The systemd and journal tools, on a real systemd, with its own commands as oracles.

mod boot;
mod bus;
mod journal;
mod journal_gaps;
mod units;
