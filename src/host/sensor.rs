//! Hardware sensors, from hwmon.

use std::collections::{BTreeMap, BTreeSet};

use super::device::Device;
use super::{Host, rounded};
use crate::answer::Gap;

pub struct Quantity {
    prefix: &'static str,
    pub kind: &'static str,
    pub unit: &'static str,
    /// How many of the kernel's units make one of ours.
    scale: f64,
}

const QUANTITIES: [Quantity; 7] = [
    Quantity { prefix: "temp", kind: "temperature", unit: "celsius", scale: 1e3 },
    Quantity { prefix: "fan", kind: "fan", unit: "rpm", scale: 1.0 },
    Quantity { prefix: "in", kind: "voltage", unit: "volts", scale: 1e3 },
    Quantity { prefix: "power", kind: "power", unit: "watts", scale: 1e6 },
    Quantity { prefix: "curr", kind: "current", unit: "amperes", scale: 1e3 },
    Quantity { prefix: "energy", kind: "energy", unit: "joules", scale: 1e6 },
    Quantity { prefix: "humidity", kind: "humidity", unit: "percent", scale: 1e3 },
];

pub struct Sensor {
    pub chip: Option<String>,
    /// What the chip sits on, which tells two chips of one name apart.
    pub device: String,
    pub name: String,
    pub label: Option<String>,
    pub quantity: &'static Quantity,
    pub value: Option<f64>,
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub critical: Option<f64>,
    pub alarm: Option<bool>,
}

pub fn list(host: &Host) -> Vec<Sensor> {
    Device::all(host, "sys/class/hwmon", "sensor chips").iter().flat_map(|chip| read_chip(host, chip)).collect()
}

/// Leaves out hard disks, since asking one every minute can keep it from spinning down.
pub fn list_without_hard_disks(host: &Host) -> Vec<Sensor> {
    let chips = Device::all(host, "sys/class/hwmon", "sensor chips");
    let is_hard_disk = |chip: &Device| {
        let is_rotational =
            |disk: &String| chip.flag(host, &format!("device/block/{disk}/queue/rotational")) != Some(false);
        chip.text(host, "name").as_deref() == Some("drivetemp")
            && chip.names_in(host, "device/block", "sensors").iter().flatten().all(is_rotational)
    };
    chips.iter().filter(|chip| !is_hard_disk(chip)).flat_map(|chip| read_chip(host, chip)).collect()
}

fn read_chip(host: &Host, chip: &Device) -> Vec<Sensor> {
    // Older drivers keep some or all of their files in the parent device.
    let mut files: BTreeMap<String, &str> = BTreeMap::new();
    for directory in ["device/", ""] {
        files.extend(chip.names_in(host, directory, "sensors").into_iter().flatten().map(|name| (name, directory)));
    }
    if files.is_empty() {
        host.known_of("sensors", "sensor chips", &chip.name, host.list(&chip.path));
    }
    let path = |name: &str| Some(format!("{}{name}", files.get(name)?));
    let chip_name = path("name").and_then(|name| chip.text(host, &name));
    let device = chip.link_name(host, "device").unwrap_or(chip.name.clone());
    let readings = files.keys().filter_map(|file| file.strip_suffix("_input").or(file.strip_suffix("_average")));

    let read_sensor = |name: &str| {
        let prefix = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let quantity = QUANTITIES.iter().find(|quantity| quantity.prefix == prefix)?;
        let file = |item: &str| path(&format!("{name}_{item}"));
        let scaled = |raw: i64| rounded(raw as f64 / quantity.scale, 6);
        // An NVMe drive with no limit set reports 0 or 65535 kelvin.
        let is_set = |limit: &f64| prefix != "temp" || (-273.0..1000.0).contains(limit);
        let limit = |item: &str| chip.number(host, &file(item)?).map(scaled).filter(is_set);
        let flag = |item: &str| chip.flag(host, &file(item)?);
        let subject = format!("{} {name}", chip_name.as_ref().unwrap_or(&chip.name));
        let value = if flag("fault") == Some(true) {
            host.note_of("sensors", subject, Gap::failed("value", "the chip reports a fault", "check the sensor"));
            None
        } else {
            let raw = host.parsed(chip.path.join(file("input").or_else(|| file("average"))?), |text| text.parse().ok());
            host.known_of("value", "sensors", subject, raw).map(scaled)
        };
        let alarms = ["alarm", "min_alarm", "max_alarm", "crit_alarm", "lcrit_alarm", "emergency_alarm"];
        let alarms: Vec<Option<bool>> = alarms.into_iter().filter(|item| file(item).is_some()).map(flag).collect();
        Some(Sensor {
            chip: chip_name.clone(),
            device: device.clone(),
            name: name.to_owned(),
            label: file("label").and_then(|label| chip.text(host, &label)),
            quantity,
            value,
            min: limit("min"),
            max: limit("max"),
            critical: limit("crit"),
            // The alarm is false only if every one of the sensor's flags could be read.
            alarm: if alarms.contains(&Some(true)) { Some(true) } else { alarms.into_iter().min().flatten() },
        })
    };
    readings.collect::<BTreeSet<_>>().into_iter().filter_map(read_sensor).collect()
}

/// Returns each `chip/device` with its highest temperature, in celsius. Hard disks are skipped, since asking one for
/// its temperature can keep it from spinning down.
pub fn hottest_of_each_chip(host: &Host) -> Vec<(String, f64)> {
    let hottest = |chip: &Device| {
        let name = chip.text(host, "name").filter(|name| name != "drivetemp")?;
        let inputs = chip
            .names_in(host, "", "sensors")?
            .into_iter()
            .filter(|file| file.starts_with("temp") && file.ends_with("_input"));
        let celsius = inputs.filter_map(|file| chip.number::<i64>(host, &file)).max()? as f64 / 1e3;
        Some((format!("{name}/{}", chip.link_name(host, "device").unwrap_or(chip.name.clone())), celsius))
    };
    Device::all(host, "sys/class/hwmon", "sensor chips").iter().filter_map(hottest).collect()
}
