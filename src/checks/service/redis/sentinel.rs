//! What a Sentinel says of itself and of the masters that it watches.

use super::info::Info;
use crate::answer::Status;
use crate::checks::kit::{Finding, TargetName, Unmeasured, sanitize};

/// A master's name, and whether enough Sentinels are in touch to replace it.
pub type Quorum = (String, Result<bool, Unmeasured>);

pub fn judge(info: &Info, quorums: &[Quorum], target_name: TargetName) -> Vec<Finding> {
    let (masters, failover) = (target_name.about("masters"), target_name.about("failover"));
    let mut findings = Vec::new();
    if info.number("sentinel_masters") == Some(0.0) {
        findings.push(masters.is(Status::Warn, "it watches no master"));
    }
    if info.number("sentinel_tilt") == Some(1.0) {
        findings.push(
            failover.is(Status::Warn, "it is in TILT mode, after a stall or a step of its clock, and will not act"),
        );
    }
    for master in info.numbered("master") {
        let [name, address] = ["name", "address"].map(|key| sanitize(master.text(key).unwrap_or("?")));
        findings.push(match master.text("status") {
            Some("ok") => masters.is(Status::Ok, format!("the master {name} answers at {address}")),
            Some("odown") => {
                masters.is(Status::Bad, format!("the Sentinels agree that the master {name} at {address} is down"))
            }
            _ => masters.is(Status::Bad, format!("the master {name} at {address} does not answer this Sentinel")),
        });
        if master.number("slaves") == Some(0.0) {
            findings.push(failover.is(Status::Warn, format!("the master {name} has no replica to take its place")));
        }
    }
    findings.extend(quorums.iter().map(|(name, is_reached)| match (sanitize(name), is_reached) {
        (name, Ok(true)) => {
            failover.is(Status::Ok, format!("enough Sentinels are in touch to replace the master {name}"))
        }
        (name, Ok(false)) => {
            failover.is(Status::Bad, format!("too few Sentinels are in touch to replace the master {name}"))
        }
        (_, Err(why)) => failover.unmeasured(why),
    }));
    findings
}
