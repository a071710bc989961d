//! The disks, PCI cards and USB devices that are attached. Only what identifies each is read, so it is cheap to poll.

use super::Host;
use super::block_io::SECTOR_BYTES;
use super::device::Device;

/// Returns each disk's kernel name and size in bytes. An unused loop device has size 0, and is left out.
pub fn disks(host: &Host) -> Vec<(String, u64)> {
    let sized = |disk: Device| {
        let sectors = disk.number::<u64>(host, "size").filter(|sectors| *sectors > 0)?;
        Some((disk.name, sectors.saturating_mul(SECTOR_BYTES)))
    };
    Device::all(host, "sys/block", "block devices").into_iter().filter_map(sized).collect()
}

/// Returns each device's address and its `vendor:device`.
pub fn pci(host: &Host) -> Vec<(String, String)> {
    let identified = |card: Device| {
        let id = |name| card.text(host, name).map(|id| id.trim_start_matches("0x").to_owned());
        Some((card.name.clone(), format!("{}:{}", id("vendor")?, id("device")?)))
    };
    Device::all(host, "sys/bus/pci/devices", "PCI devices").into_iter().filter_map(identified).collect()
}

/// Returns each device's path, and its `vendor:product` followed by the name that it reports.
pub fn usb(host: &Host) -> Vec<(String, String)> {
    let identified = |device: Device| {
        let ids = format!("{}:{}", device.text(host, "idVendor")?, device.text(host, "idProduct")?);
        Some((device.name.clone(), device.text(host, "product").map_or(ids.clone(), |name| format!("{ids} {name}"))))
    };
    let entries = Device::all(host, "sys/bus/usb/devices", "USB devices").into_iter();
    entries.filter(|entry| !entry.name.contains(':')).filter_map(identified).collect()
}
