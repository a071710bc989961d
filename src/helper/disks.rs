//! Asks each local disk for its health, unless that could wake it. The disks come from sysfs, never from a request.

use std::fs;
use std::path::Path;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use super::ProgramOutput;
use crate::platform::program::{Argument, Program};

const AT_ONCE: usize = 8;
const MOST_DISKS: usize = 512;
const MOST_BYTES: usize = 64 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub struct DiskReply {
    /// The kernel's name, such as sda.
    pub name: String,
    pub smartctl: Result<ProgramOutput, Skipped>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Skipped {
    /// The kernel has powered it down, and would power it up for any command.
    Suspended,
    /// Many USB bridges cannot tell whether their disk sleeps.
    BehindUsb,
    /// It is a path to a SAN, which has no disk of its own.
    Remote,
    NoSmartctl,
    OutOfTime,
}

pub(super) fn read(should_continue: &(dyn Fn() -> bool + Sync)) -> Result<Vec<DiskReply>, String> {
    let entries = fs::read_dir("/sys/block").map_err(|error| format!("/sys/block: {error}"))?;
    let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let names: Vec<String> = names.filter(|name| is_drive(name)).take(MOST_DISKS).collect();
    let (waiting, replies) = (Mutex::new(names), Mutex::new(Vec::new()));
    let work = || {
        while let Some(name) = waiting.lock().ok().and_then(|mut waiting| waiting.pop()) {
            let reply = DiskReply { smartctl: ask(&name, should_continue), name };
            if let Ok(mut replies) = replies.lock() {
                replies.push(reply);
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..AT_ONCE {
            // With fewer threads it only takes longer.
            let _ = std::thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    replies.into_inner().map_err(|error| error.to_string())
}

fn is_drive(name: &str) -> bool {
    let is_hidden = || attribute(name, "hidden") == "1";
    (name.starts_with("sd") || name.starts_with("nvme"))
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && !is_hidden()
}

fn attribute(name: &str, file: &str) -> String {
    fs::read_to_string(Path::new("/sys/block").join(name).join(file)).unwrap_or_default().trim().to_owned()
}

fn ask(name: &str, should_continue: &dyn Fn() -> bool) -> Result<ProgramOutput, Skipped> {
    let place = fs::read_link(Path::new("/sys/block").join(name)).unwrap_or_default().to_string_lossy().into_owned();
    // The second is that of an NVMe controller's PCI device.
    let power = ["device/power/runtime_status", "device/device/power/runtime_status"];
    if power.iter().any(|file| attribute(name, file).starts_with("suspend")) {
        return Err(Skipped::Suspended);
    }
    if place.contains("/usb") {
        return Err(Skipped::BehindUsb);
    }
    if place.contains("/session") || place.contains("/rport-") {
        return Err(Skipped::Remote);
    }
    if !should_continue() {
        return Err(Skipped::OutOfTime);
    }
    // Left to find the type itself, smartctl sends commands that spin a disk up before it checks the power mode.
    let kind = match attribute(name, "device/vendor").as_str() {
        _ if name.starts_with("nvme") => "--device=nvme",
        "ATA" => "--device=sat",
        _ => "--device=scsi",
    };
    let fixed = ["--json", "--nocheck=standby", "--health", "--attributes", kind].map(Argument::Fixed);
    let arguments: Vec<Argument> = fixed.into_iter().chain([Argument::Device(name.to_owned())]).collect();
    ProgramOutput::of(Program::Smartctl, &arguments, MOST_BYTES, should_continue).ok_or(Skipped::NoSmartctl)
}
