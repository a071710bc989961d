//! Disks, partitions and the devices stacked on them, from sysfs and udev's database.

use std::collections::HashMap;

use super::block_io::{self, SECTOR_BYTES};
pub use super::block_io::{BlockRates, DiskCounters};
use super::device::Device;
use super::device_names::Udev;
use super::disk_health::DiskHealth;
use super::{Host, mount_table, optional};
use crate::answer::Gap;

const PLURAL: &str = "block devices";

/// A part of a device's path in sysfs, and the transport that it shows. The outermost comes first.
const TRANSPORTS: [(&str, &str); 8] = [
    ("/usb", "usb"),
    ("/nvme", "nvme"),
    ("/ata", "sata"),
    ("/session", "iscsi"),
    ("/rport-", "fc"),
    ("/end_device-", "sas"),
    ("/mmc", "mmc"),
    ("/virtio", "virtio"),
];

#[derive(Default)]
pub struct BlockDevice {
    /// The name that lsblk shows. For a mapped device, that is its name in /dev/mapper.
    pub name: String,
    pub kernel_name: String,
    pub number: Option<String>,
    pub kind: String,
    /// The devices that this one is built on.
    pub parents: Option<Vec<String>>,
    pub size_bytes: Option<u64>,
    pub model: Option<String>,
    pub serial: Option<String>,
    pub rotational: Option<bool>,
    pub removable: Option<bool>,
    pub read_only: Option<bool>,
    pub transport: Option<String>,
    pub fstype: Option<String>,
    pub label: Option<String>,
    pub uuid: Option<String>,
    pub mount_points: Option<Vec<String>>,
    pub state: Option<String>,
    pub missing_members: Option<u32>,
    pub sync_action: Option<String>,
    pub rates: Option<BlockRates>,
    pub health: Option<DiskHealth>,
}

/// `with_rates` may cost a wait for a second sample.
pub fn list(host: &Host, with_rates: bool) -> Vec<BlockDevice> {
    let mut devices = Vec::new();
    for disk in Device::all(host, "sys/block", PLURAL) {
        let whole = read_disk(host, &disk);
        // The kernel makes spare virtual devices in advance. A real disk of size 0 has failed, and is shown.
        let is_spare =
            whole.size_bytes == Some(0) && ["loop", "ram", "zram", "nbd"].iter().any(|p| disk.name.starts_with(p));
        // Each path to a multipath NVMe namespace is a hidden device.
        if is_spare || disk.flag(host, "hidden") == Some(true) {
            continue;
        }
        // An eMMC's boot areas are in its directory too, but they are disks of their own.
        let is_partition = |name: &String| name.starts_with(&disk.name) && !host.exists(format!("sys/block/{name}"));
        let names = disk.names_in(host, "", "partitions").into_iter().flatten().filter(is_partition);
        devices.extend(names.map(|name| read_partition(host, &Device::at(disk.path.join(name), PLURAL), &whole)));
        devices.push(whole);
    }
    let names: HashMap<_, _> = devices.iter().map(|each| (each.kernel_name.clone(), each.name.clone())).collect();
    let mut rates = if with_rates { block_io::rates(host) } else { HashMap::new() };
    for device in &mut devices {
        for parent in device.parents.iter_mut().flatten() {
            *parent = names.get(parent).unwrap_or(parent).clone();
        }
        device.rates = rates.remove(&device.kernel_name);
    }
    add_mounts(host, &mut devices);
    if !devices.is_empty() && !host.exists("run/udev/data") {
        host.note(Gap::absent(
            "label and uuid, and fstype where not mounted",
            "udev's database is not present",
            "run systemd-udevd",
        ));
    }
    devices
}

/// Returns the kernel name of the disk that is busiest right now, and the percentage of time that it is busy.
pub fn busiest(host: &Host) -> Option<(String, f64)> {
    let all = block_io::rates(host).into_iter().map(|(name, rates)| (name, rates.utilization_percent));
    // A disk is as busy as its busiest partition, and has the shorter name.
    all.max_by(|a, b| a.1.total_cmp(&b.1).then(b.0.len().cmp(&a.0.len())))
}

/// Lists the software RAID arrays. A container is left out, since it only holds firmware RAID's metadata and never
/// runs.
pub fn arrays(host: &Host) -> Vec<BlockDevice> {
    let is_container = |disk: &Device| {
        let version = disk.text(host, "md/metadata_version").unwrap_or_default();
        version.strip_prefix("external:").is_some_and(|format| !format.starts_with(['/', '-']))
    };
    let disks = Device::all(host, "sys/block", PLURAL);
    disks
        .iter()
        .filter(|disk| disk.name.starts_with("md") && !is_container(disk))
        .map(|disk| read_disk(host, disk))
        .collect()
}

pub struct DriveState {
    pub name: String,
    /// The SCSI device's state, or the NVMe controller's.
    pub state: String,
}

pub fn is_drive(kernel_name: &str) -> bool {
    kernel_name.starts_with("sd") || kernel_name.starts_with("nvme")
}

/// Reads one file for each drive, since a host on a SAN may have thousands.
pub fn drive_states(host: &Host) -> Vec<DriveState> {
    let disks = Device::all(host, "sys/block", PLURAL).into_iter();
    let drives = disks.filter(|disk| is_drive(&disk.name));
    drives.filter_map(|drive| Some(DriveState { state: drive.text(host, "device/state")?, name: drive.name })).collect()
}

/// Reads the fields that disks and partitions share.
fn read_common(host: &Host, device: &Device) -> (BlockDevice, Udev) {
    let number = device.text(host, "dev");
    let udev = number.as_ref().map(|number| Udev::of(host, &format!("b{number}"))).unwrap_or_default();
    // sysfs cannot have a `/` in a name, as in cciss/c0d0.
    let name = device.name.replace('!', "/");
    let common = BlockDevice {
        kernel_name: name.clone(),
        name,
        number,
        size_bytes: device.required(host, "size", |text| text.parse::<u64>().ok()?.checked_mul(SECTOR_BYTES)),
        read_only: device.flag(host, "ro"),
        fstype: udev.get("ID_FS_TYPE"),
        label: udev.get("ID_FS_LABEL_ENC").or_else(|| udev.get("ID_FS_LABEL")),
        uuid: udev.get("ID_FS_UUID"),
        ..BlockDevice::default()
    };
    (common, udev)
}

fn read_disk(host: &Host, disk: &Device) -> BlockDevice {
    let (common, udev) = read_common(host, disk);
    let text = |attribute| disk.text(host, attribute);
    let sysfs_path = host.link(&disk.path).unwrap_or_default().to_string_lossy().into_owned() + "/" + &disk.name;
    let kind = kind(host, disk);
    let array_state = text("md/array_state");
    // A running array must report how many members it lacks, unless its level has no redundancy.
    let has_redundancy = array_state.as_deref().is_some_and(|state| !matches!(state, "clear" | "inactive" | "broken"))
        && !matches!(kind.as_str(), "raid0" | "linear" | "faulty");
    let missing_members = match has_redundancy {
        true => disk.required(host, "md/degraded", |text| text.parse().ok()),
        false => disk.number(host, "md/degraded"),
    };
    let state = array_state.or_else(|| text("device/state")).filter(|_| !has_redundancy || missing_members.is_some());
    BlockDevice {
        name: text("dm/name").unwrap_or(common.name.clone()),
        kind,
        parents: disk
            .names_in(host, "slaves", "parents")
            .map(|all| all.iter().map(|name| name.replace('!', "/")).collect()),
        // SCSI cuts an ATA disk's model to 16 characters; udev has it whole.
        model: (udev.get("ID_MODEL_ENC").or_else(|| text("device/model")))
            .or_else(|| udev.get("ID_MODEL"))
            .or_else(|| text("device/name")),
        serial: (udev.get("ID_SCSI_SERIAL").or_else(|| udev.get("ID_SERIAL_SHORT")))
            .or_else(|| text("device/serial"))
            .or_else(|| text("serial")),
        rotational: disk.flag(host, "queue/rotational"),
        removable: disk.flag(host, "removable"),
        transport: TRANSPORTS.iter().find(|(mark, _)| sysfs_path.contains(mark)).map(|(_, name)| (*name).to_owned()),
        // An array that has lost a disk still calls itself clean.
        state: if missing_members > Some(0) { Some("degraded".to_owned()) } else { state },
        missing_members,
        sync_action: text("md/sync_action"),
        ..common
    }
}

fn read_partition(host: &Host, partition: &Device, disk: &BlockDevice) -> BlockDevice {
    BlockDevice {
        kind: "part".to_owned(),
        parents: Some(vec![disk.kernel_name.clone()]),
        rotational: disk.rotational,
        removable: disk.removable,
        ..read_common(host, partition).0
    }
}

fn kind(host: &Host, disk: &Device) -> String {
    if disk.name.starts_with("dm-") {
        // Whoever set up the mapping puts its mark first: LVM-, CRYPT-, mpath-, part1-.
        let owner = disk.text(host, "dm/uuid").and_then(|uuid| Some(uuid.split_once('-')?.0.to_lowercase()));
        return owner.map_or("dm".to_owned(), |owner| owner.trim_end_matches(|c: char| c.is_ascii_digit()).to_owned());
    }
    match disk.name.trim_end_matches(|c: char| c.is_ascii_digit()) {
        "loop" => "loop".to_owned(),
        "sr" => "rom".to_owned(),
        name if name.starts_with("md") => disk.text(host, "md/level").unwrap_or("md".to_owned()),
        _ => "disk".to_owned(),
    }
}

fn add_mounts(host: &Host, devices: &mut [BlockDevice]) {
    if devices.is_empty() {
        return;
    }
    let Some(mounts) = host.known("mount_points", mount_table::read(host)) else { return };
    let swaps = host.known("which devices are swap", optional(host.text("proc/swaps")));
    let mut by_name: HashMap<String, usize> = HashMap::new();
    for (index, device) in devices.iter_mut().enumerate() {
        let paths = [format!("/dev/{}", device.kernel_name), format!("/dev/mapper/{}", device.name)];
        by_name.extend(paths.into_iter().chain(device.number.clone()).map(|name| (name, index)));
        // If /proc/swaps is unreadable the list stays unknown, so that a swap device does not look unused.
        device.mount_points = swaps.is_some().then(Vec::new);
    }
    let swaps = swaps.flatten().unwrap_or_default();
    let swaps = swaps.lines().filter_map(|line| by_name.get(line.split_whitespace().next()?));
    // btrfs mounts have device numbers of their own, so the source is tried too.
    let mounted = mounts.iter().filter_map(|mount| {
        let index = by_name.get(&mount.device).or_else(|| by_name.get(&mount.source()))?;
        Some((index, mount.path.to_string_lossy().into_owned(), mount.fstype.as_str()))
    });
    for (index, mount_point, fstype) in mounted.chain(swaps.map(|index| (index, "[SWAP]".to_owned(), "swap"))) {
        devices[*index].mount_points.get_or_insert_default().push(mount_point);
        devices[*index].fstype.get_or_insert_with(|| fstype.to_owned());
    }
}
