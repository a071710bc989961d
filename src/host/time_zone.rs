//! The zone in which the host's own programs write their times.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Host, ReadError};

const LOCALTIME: &str = "etc/localtime";

#[derive(Default, Serialize, JsonSchema)]
pub struct Zone {
    /// The zone that the host's log files and schedules use. Results are in UTC.
    time_zone: Option<String>,
    /// That zone's current offset, such as -05:00.
    utc_offset: Option<String>,
}

/// The zone, with its name if it has one.
pub fn rules(host: &Host) -> Option<(Option<String>, TimeZone)> {
    let zone = match host.bytes(LOCALTIME) {
        // The C library then uses UTC. Under a host root, the file may only be out of view.
        Err(error) if error.is_missing() && host.machine.is_own_root() => Ok((Some("UTC".to_owned()), TimeZone::UTC)),
        rules => rules.and_then(|rules| {
            let zone = TimeZone::tzif("local", &rules).map_err(|_| ReadError::malformed(LOCALTIME))?;
            Ok((name(host), zone))
        }),
    };
    host.known("time_zone", zone)
}

pub fn read(host: &Host) -> Zone {
    let Some((name, zone)) = rules(host) else { return Zone::default() };
    let now = Timestamp::now();
    // A copy of a zone's file has no name but its abbreviation.
    let name = name.unwrap_or_else(|| zone.to_offset_info(now).abbreviation().to_owned());
    Zone { time_zone: Some(name), utc_offset: Some(now.to_zoned_datetime(zone).strftime("%:z").to_string()) }
}

fn name(host: &Host) -> Option<String> {
    Some(host.link(LOCALTIME).ok()?.to_str()?.split_once("zoneinfo/")?.1.to_owned())
}
