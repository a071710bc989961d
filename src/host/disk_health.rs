//! What each disk says of its own health, from the JSON that smartctl has printed for the helper.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Host;
use crate::answer::{Fix, Gap};
use crate::helper::{DiskReply, ProgramOutput, Reply, Skipped};
use crate::text::redact;

/// The fix for a disk that was asked, and answered with an error.
pub const LOOK_AT_THE_DISK: &str = "see read_dmesg, and run smartctl on the host";
pub const VERDICTS: [&str; 4] = ["failing", "warning", "asleep", "ok"];
/// The meanings of the bits of an NVMe drive's critical warning.
const CRITICAL_WARNINGS: [&str; 6] = [
    "its spare blocks are nearly gone",
    "its temperature is out of range",
    "its reliability is degraded",
    "it has become read-only",
    "its protection against a loss of power has failed",
    "its persistent memory has become read-only",
];
const TEMPERATURE_WARNING: u64 = 1 << 1;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DiskHealth {
    /// It was not asked, so nothing else is known.
    pub is_asleep: bool,
    pub is_failing: bool,
    /// What is wrong, in words.
    pub problems: Vec<String>,
    pub wear_percent: Option<u64>,
    pub media_errors: Option<u64>,
    pub pending_sectors: Option<u64>,
    pub reallocated_sectors: Option<u64>,
    pub temperature_celsius: Option<f64>,
}

impl DiskHealth {
    pub fn verdict(&self) -> &'static str {
        match self {
            Self { is_asleep: true, .. } => "asleep",
            Self { is_failing: true, .. } => "failing",
            Self { problems, .. } if !problems.is_empty() => "warning",
            _ => "ok",
        }
    }
}

/// By the kernel's name of each disk. One that gives no verdict is noted as a gap.
pub fn read(host: &Host, reply: &Reply) -> Option<BTreeMap<String, DiskHealth>> {
    let disks = reply.parse::<Vec<DiskReply>>().inspect_err(|why| host.note(why.gap("the disks' health"))).ok()?;
    let known = |DiskReply { name, smartctl }| {
        let health = of_disk(smartctl).inspect_err(|gap| host.note_of("disks", &name, (**gap).clone()));
        Some((name, health.ok()?))
    };
    Some(disks.into_iter().filter_map(known).collect())
}

fn of_disk(smartctl: Result<ProgramOutput, Skipped>) -> Result<DiskHealth, Box<Gap>> {
    const WHAT: &str = "the health";
    match smartctl {
        Ok(output) => parse(&output.stdout).unwrap_or_else(|| {
            let why = format!("smartctl gave no report: {}", quoted(&format!("{} {}", output.stderr, output.stdout)));
            Err(Gap::failed(WHAT, why, "it takes smartmontools 7 or later").into())
        }),
        Err(Skipped::Suspended) => Ok(DiskHealth { is_asleep: true, ..DiskHealth::default() }),
        Err(Skipped::BehindUsb) => {
            Err(Gap::failed(WHAT, "it is not asked over USB, where that could wake it", Fix::NONE).into())
        }
        Err(Skipped::Remote) => Err(Gap::absent(WHAT, "it is a path to a SAN, and no disk", Fix::NONE).into()),
        Err(Skipped::NoSmartctl) => Err(Gap::failed(WHAT, "smartctl is not installed", "install smartmontools").into()),
        Err(Skipped::OutOfTime) => Err(Gap::timeout(WHAT, "other disks took all the time", "call again").into()),
    }
}

fn quoted(text: &str) -> String {
    redact::shortened(text.trim(), 160)
}

/// Returns `None` if the text is no JSON.
fn parse(text: &str) -> Option<Result<DiskHealth, Box<Gap>>> {
    let report: Value = serde_json::from_str(text).ok()?;
    let messages = report["smartctl"]["messages"].as_array().into_iter().flatten();
    let has_error = messages.clone().any(|message| message["severity"] == "error");
    let said = Vec::from_iter(messages.filter_map(|message| message["string"].as_str())).join("; ");
    let Some(has_passed) = report["smart_status"]["passed"].as_bool() else {
        return Some(match said.as_str() {
            _ if said.contains("Device is in ") => Ok(DiskHealth { is_asleep: true, ..DiskHealth::default() }),
            _ if has_error && !said.to_lowercase().contains("unsupported") => {
                Err(Gap::failed("the health", quoted(&said), LOOK_AT_THE_DISK).into())
            }
            // A virtual disk, and a RAID controller's volume, have no SMART.
            _ => Err(Gap::absent("the health", "it gives no SMART verdict", Fix::NONE).into()),
        });
    };
    let (nvme, attributes) =
        (&report["nvme_smart_health_information_log"], report["ata_smart_attributes"]["table"].as_array());
    let attributes = || attributes.into_iter().flatten();
    // Vendors give one id different meanings, so an attribute goes by the name that smartctl's database gives it.
    let attribute = |names: &[&str]| attributes().find(|each| names.iter().any(|name| each["name"] == *name));
    // The upper bytes of a raw value may hold other counts, which its printed form sets apart.
    let count = |names| attribute(names)?["raw"]["string"].as_str()?.split([' ', '/']).next()?.parse::<u64>().ok();
    let life_left =
        attribute(&["Wear_Leveling_Count", "Media_Wearout_Indicator", "Percent_Lifetime_Remain", "SSD_Life_Left"]);
    let mut health = DiskHealth {
        wear_percent: (nvme["percentage_used"].as_u64())
            .or(report["scsi_percentage_used_endurance_indicator"].as_u64())
            .or(life_left.and_then(|attribute| 100u64.checked_sub(attribute["value"].as_u64()?))),
        media_errors: nvme["media_errors"].as_u64().or(count(&[
            "Reported_Uncorrect",
            "Uncorrectable_Error_Cnt",
            "Offline_Uncorrectable",
        ])),
        pending_sectors: count(&["Current_Pending_Sector", "Current_Pending_ECC_Cnt"]),
        reallocated_sectors: count(&["Reallocated_Sector_Ct", "Reallocate_NAND_Blk_Cnt"])
            .or(report["scsi_grown_defect_list"].as_u64()),
        temperature_celsius: report["temperature"]["current"].as_f64().filter(|degrees| *degrees > 0.0),
        ..DiskHealth::default()
    };
    let warnings = nvme["critical_warning"].as_u64().unwrap_or(0);
    // Heat passes, and says nothing of the drive's life.
    health.is_failing = !has_passed && warnings != TEMPERATURE_WARNING;
    let by_bit = CRITICAL_WARNINGS.iter().enumerate().filter(|(bit, _)| warnings >> bit & 1 == 1);
    health.problems.extend(by_bit.map(|(_, words)| (*words).to_owned()));
    let below_threshold =
        attributes().filter(|each| each["when_failed"] == "now").filter_map(|each| each["name"].as_str());
    health.problems.extend(below_threshold.map(|name| format!("{} is past its threshold", quoted(name))));
    if !has_passed && health.problems.is_empty() {
        health.problems.push("it predicts its own failure".to_owned());
    }
    // Counts of past errors never fall, so they are shown and not judged. A pending sector is one that cannot be read now.
    health.problems.extend(
        health.pending_sectors.filter(|count| *count > 0).map(|count| format!("{count} sectors cannot be read")),
    );
    Some(Ok(health))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn health(report: Value) -> DiskHealth {
        parse(&report.to_string()).unwrap().unwrap()
    }

    #[test]
    fn an_nvme_drive_fails_by_any_critical_warning_but_heat() {
        let with = |warning: u64| {
            let log = json!({"critical_warning": warning, "percentage_used": 7, "media_errors": 2});
            health(json!({"smart_status": {"passed": warning == 0}, "nvme_smart_health_information_log": log}))
        };
        assert_eq!([0, 2, 4, 6].map(|warning| with(warning).verdict()), ["ok", "warning", "failing", "failing"]);
        assert_eq!((with(0).wear_percent, with(0).media_errors, with(0).pending_sectors), (Some(7), Some(2), None));
        assert_eq!(with(8).problems, ["it has become read-only"]);
    }

    #[test]
    fn an_ata_disk_that_passes_is_still_a_warning_with_unreadable_sectors() {
        let table = json!([
            {"id": 5, "name": "Reallocated_Sector_Ct", "value": 99, "when_failed": "", "raw": {"value": 65544, "string": "8 (0 1)"}},
            {"id": 177, "name": "Wear_Leveling_Count", "value": 88, "when_failed": "", "raw": {"value": 300, "string": "300"}},
            {"id": 197, "name": "Current_Pending_Sector", "value": 100, "when_failed": "", "raw": {"value": 3, "string": "3"}},
        ]);
        let disk = health(json!({"smart_status": {"passed": true}, "ata_smart_attributes": {"table": table}}));
        assert_eq!((disk.verdict(), disk.reallocated_sectors, disk.wear_percent), ("warning", Some(8), Some(12)));
        assert_eq!(disk.problems, ["3 sectors cannot be read"]);
    }

    #[test]
    fn a_disk_that_gives_no_verdict_is_never_ok() {
        let said = |text: &str| {
            parse(&json!({"smartctl": {"messages": [{"string": text, "severity": "error"}]}}).to_string()).unwrap()
        };
        assert_eq!(said("Device is in STANDBY mode, exit(2)").unwrap().verdict(), "asleep");
        assert!(said("Read Device Identity failed: scsi error medium or hardware error").unwrap_err().is_failure());
        assert!(
            said("Read Device Identity failed: scsi error unsupported field").unwrap_err().is_absence()
                && parse("unrecognized option").is_none()
        );
    }
}
