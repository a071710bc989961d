//! USB devices.

use std::collections::{BTreeSet, HashSet};

use super::Host;
use super::device::Device;
use super::device_names::{Ids, Udev};

pub struct UsbDevice {
    /// Bus and ports, as in `1-2.3`; `usb1` is a bus's root hub.
    pub path: String,
    pub vendor_id: Option<String>,
    pub product_id: Option<String>,
    pub vendor: Option<String>,
    pub product: Option<String>,
    pub serial: Option<String>,
    pub speed_mbps: Option<f64>,
    /// The drivers that are bound to the device's interfaces.
    pub drivers: BTreeSet<String>,
}

pub fn list(host: &Host) -> Vec<UsbDevice> {
    let entries = Device::all(host, "sys/bus/usb/devices", "USB devices");
    let (interfaces, devices): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| entry.name.contains(':'));
    let mut devices: Vec<UsbDevice> = devices.iter().map(|device| read(host, device, &interfaces)).collect();
    let unnamed = devices.iter().filter(|device| device.vendor.is_none() || device.product.is_none());
    let ids =
        Ids::load(host, "usb.ids", &unnamed.filter_map(|device| device.vendor_id.clone()).collect::<HashSet<_>>());
    for device in &mut devices {
        let (vendor, product) = (device.vendor_id.as_deref().unwrap_or(""), device.product_id.as_deref().unwrap_or(""));
        device.vendor = device.vendor.take().or_else(|| ids.get(vendor));
        device.product = device.product.take().or_else(|| ids.get(&format!("{vendor}:{product}")));
    }
    devices
}

fn read(host: &Host, device: &Device, interfaces: &[Device]) -> UsbDevice {
    let id = |name| device.required(host, name, |text| Some(format!("{:04x}", u16::from_str_radix(text, 16).ok()?)));
    let udev = device.text(host, "dev").map(|number| Udev::of(host, &format!("c{number}"))).unwrap_or_default();
    // The interfaces of root hub `usb1` are named for port 0: `1-0:1.0`.
    let prefix = device.name.strip_prefix("usb").map_or(format!("{}:", device.name), |bus| format!("{bus}-0:"));
    let own = interfaces.iter().filter(|interface| interface.name.starts_with(&prefix));
    UsbDevice {
        path: device.name.clone(),
        vendor_id: id("idVendor"),
        product_id: id("idProduct"),
        vendor: device.text(host, "manufacturer").or_else(|| udev.get("ID_VENDOR_FROM_DATABASE")),
        product: device.text(host, "product").or_else(|| udev.get("ID_MODEL_FROM_DATABASE")),
        serial: device.text(host, "serial"),
        speed_mbps: device.number(host, "speed"),
        drivers: own.filter_map(|interface| interface.link_name(host, "driver")).collect(),
    }
}
