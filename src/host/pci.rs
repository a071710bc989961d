//! PCI devices.

use std::collections::HashSet;

use super::Host;
use super::device::Device;
use super::device_names::{Ids, Udev};

/// The names of the base classes, indexed by code, for a host that has no pci.ids.
const BASE_CLASSES: [&str; 20] = [
    "Unclassified device",
    "Mass storage controller",
    "Network controller",
    "Display controller",
    "Multimedia controller",
    "Memory controller",
    "Bridge",
    "Communication controller",
    "Generic system peripheral",
    "Input device controller",
    "Docking station",
    "Processor",
    "Serial bus controller",
    "Wireless controller",
    "Intelligent controller",
    "Satellite communications controller",
    "Encryption controller",
    "Signal processing controller",
    "Processing accelerator",
    "Non-essential instrumentation",
];

pub struct PciDevice {
    pub device: Device,
    pub vendor_id: Option<String>,
    pub device_id: Option<String>,
    /// Base class and subclass: four hex digits.
    pub class_id: Option<String>,
    pub vendor_name: Option<String>,
    pub device_name: Option<String>,
    pub class_name: Option<String>,
    pub driver: Option<String>,
}

pub fn list(host: &Host) -> Vec<PciDevice> {
    let devices = Device::all(host, "sys/bus/pci/devices", "PCI devices");
    let mut devices: Vec<PciDevice> = devices.into_iter().map(|device| read(host, device)).collect();
    let unnamed = devices.iter().filter(|device| device.vendor_name.is_none());
    let sections = unnamed.flat_map(|device| [device.vendor_id.clone(), device.class_section()]);
    let ids = Ids::load(host, "pci.ids", &sections.flatten().collect::<HashSet<_>>());
    for device in &mut devices {
        let (vendor, model) = (device.vendor_id.as_deref().unwrap_or(""), device.device_id.as_deref().unwrap_or(""));
        device.vendor_name = device.vendor_name.take().or_else(|| ids.get(vendor));
        device.device_name = device.device_name.take().or_else(|| ids.get(&format!("{vendor}:{model}")));
        device.class_name = device.class_name.take().or_else(|| {
            let (base, subclass) = device.class_id.as_ref()?.split_at(2);
            let built_in = || Some((*BASE_CLASSES.get(usize::from_str_radix(base, 16).ok()?)?).to_owned());
            ids.get(&format!("C {base}:{subclass}")).or_else(|| ids.get(&format!("C {base}"))).or_else(built_in)
        });
    }
    devices
}

fn read(host: &Host, device: Device) -> PciDevice {
    let code = |name| device.required(host, name, |text| u32::from_str_radix(text.trim_start_matches("0x"), 16).ok());
    let udev = Udev::of(host, &format!("+pci:{}", device.name));
    PciDevice {
        vendor_id: code("vendor").map(|id| format!("{id:04x}")),
        device_id: code("device").map(|id| format!("{id:04x}")),
        class_id: code("class").map(|class| format!("{:04x}", class >> 8)),
        vendor_name: udev.get("ID_VENDOR_FROM_DATABASE"),
        device_name: udev.get("ID_MODEL_FROM_DATABASE"),
        class_name: udev.get("ID_PCI_SUBCLASS_FROM_DATABASE").or_else(|| udev.get("ID_PCI_CLASS_FROM_DATABASE")),
        driver: device.link_name(host, "driver"),
        device,
    }
}

impl PciDevice {
    fn class_section(&self) -> Option<String> {
        Some(format!("C {}", self.class_id.as_ref()?.get(..2)?))
    }

    /// `which` is `current` or `max`. The kernel writes "8.0 GT/s PCIe", or "Unknown".
    pub fn link_speed(&self, host: &Host, which: &str) -> Option<f64> {
        self.device.text(host, &format!("{which}_link_speed"))?.split(' ').next()?.parse().ok()
    }

    /// A device without a link reports 255 lanes.
    pub fn link_width(&self, host: &Host, which: &str) -> Option<u32> {
        self.device.number(host, &format!("{which}_link_width")).filter(|lanes| *lanes != 255)
    }

    /// `severity` is `correctable`, `nonfatal` or `fatal`.
    pub fn aer_errors(&self, host: &Host, severity: &str) -> Option<u64> {
        let counters = self.device.text(host, &format!("aer_dev_{severity}"))?;
        counters.lines().find(|line| line.starts_with("TOTAL_ERR_"))?.split_whitespace().nth(1)?.parse().ok()
    }

    pub fn numa_node(&self, host: &Host) -> Option<u32> {
        self.device.number(host, "numa_node")
    }
}
