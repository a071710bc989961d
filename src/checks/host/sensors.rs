//! Temperatures, fans and voltages, against the limits that their chips hold.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::answer::{Gap, Status};
use crate::checks::kit::{
    About, Finding, HOST, HostCheck, Observer, Reading, Subject, Thresholds, rows_where, show_amount,
};
use crate::host::sensor::{self, Sensor};
use crate::platform::sources;
use crate::text::glob::Glob;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Sensors {
    /// Globs of targets to leave out, for a board that reports inputs with nothing wired to them.
    ignore: Vec<Glob>,
}

pub struct Snapshot {
    sensors: Vec<Sensor>,
    /// True if every reading and limit that the host has could be read.
    is_complete: bool,
}

impl HostCheck for Sensors {
    const ABOUT: &'static About = &About {
        name: "sensors",
        summary: "Temperatures, fans and voltages, against the limits that their own chips hold.",
        symptoms: &[
            "BAD: a reading has reached the chip's critical limit.",
            "WARN: it is past the chip's maximum or minimum, or the chip raises an alarm. A processor may be past its maximum.",
            "A limit that was never set or cannot be real is not used, nor an unwired input. Hard disks are not asked, so that they can spin down.",
        ],
        source: &sources::SENSORS,
        other_sources: &[],
    };
    type Snapshot = Reading<Snapshot>;

    fn observe(&self, observer: &mut Observer) -> Self::Snapshot {
        observer.if_present(|host| {
            let sensors = sensor::list_without_hard_disks(host);
            let is_complete = host.gaps().iter().all(Gap::is_absence);
            // If a read failed and no sensor is left to judge, the module has failed as a whole.
            let is_usable = |sensor: &Sensor| sensor.value.is_some() && (is_complete || Limits::of(sensor).is_some());
            sensors.iter().any(is_usable).then_some(Snapshot { sensors, is_complete })
        })
    }

    fn judge(&self, snapshot: &Self::Snapshot) -> Vec<Finding> {
        let subject = Subject(HOST, "sensors");
        snapshot.judge(subject, |Snapshot { sensors, is_complete }| {
            let is_watched = |finding: &Finding| !self.ignore.iter().any(|glob| glob.fits(&finding.target));
            let (fine, mut faulty): (Vec<_>, Vec<_>) =
                sensors.iter().filter_map(judge_sensor).filter(is_watched).partition(Finding::is_ok);
            // One device can have two chips of one name. The worse of their readings stands for both.
            faulty.sort_by(|a, b| (&a.target, b.status).cmp(&(&b.target, a.status)));
            faulty.dedup_by(|a, b| a.target == b.target);
            if !faulty.is_empty() || fine.is_empty() {
                return faulty;
            }
            let count = fine.len();
            let message = match is_complete {
                true => format!("all {count} sensors that have limits are within them"),
                false => format!("{count} sensors are within their limits; some readings or limits cannot be read"),
            };
            vec![subject.is(Status::Ok, message).with_next("list_sensors", json!({}))]
        })
    }
}

/// The limits of a sensor that mean something.
struct Limits {
    min: Option<f64>,
    max: Option<f64>,
    critical: Option<f64>,
    is_alarm_raised: bool,
}

impl Limits {
    /// It gives `None` for a sensor that has neither a limit nor an alarm.
    fn of(sensor: &Sensor) -> Option<Self> {
        let kind = sensor.quantity.kind;
        // Firmware leaves the limits that it does not use at zero, or at whatever the chip started with.
        let [min, max, critical] =
            [sensor.min, sensor.max, sensor.critical].map(|limit| limit.filter(|limit| *limit != 0.0));
        let given = [min, max, critical];
        let (lower_limits, upper_limits) = match kind {
            "temperature" => (f64::MIN..50.0, 20.0..f64::MAX),
            "fan" => (0.0..20_000.0, 0.0..f64::MAX),
            _ => (f64::MIN..f64::MAX, f64::MIN..f64::MAX),
        };
        let min = min.filter(|min| lower_limits.contains(min));
        let [max, critical] = [max, critical].map(|limit| limit.filter(|limit| upper_limits.contains(limit)));
        // If the limits leave no reading that would be right, nothing tells which of them is wrong.
        let is_above_min = |limit: &f64| min.is_none_or(|min| min < *limit);
        let has_no_room =
            !max.iter().chain(&critical).all(is_above_min) || (kind == "voltage" && sensor.max == Some(0.0));
        let [min, max, critical] =
            [min.filter(|_| !has_no_room), max.filter(is_above_min), critical.filter(is_above_min)];
        // The chip compares with the limits as they are, and so raises its alarm for ever.
        let is_unset = min.or(max).or(critical).is_none() && sensor.min.or(sensor.max).or(sensor.critical).is_some();
        let has_zero_max = kind == "temperature" && sensor.max == Some(0.0);
        let alarm = sensor.alarm.filter(|_| !is_unset && !has_zero_max && [min, max, critical] == given);
        // Reaching the upper limit is no fault for a fan's speed or a processor's power. A processor's maximum
        // temperature is only where its fans should run at full speed.
        let is_processor = matches!(sensor.chip.as_deref(), Some("coretemp" | "k10temp" | "zenpower"));
        let max = max.filter(|_| !matches!(kind, "fan" | "power") && !is_processor);
        let has_any = alarm.is_some() || min.or(max).or(critical).is_some();
        has_any.then_some(Self { min, max, critical, is_alarm_raised: alarm == Some(true) })
    }
}

fn judge_sensor(sensor: &Sensor) -> Option<Finding> {
    let (value, unit, limits) = (sensor.value?, sensor.quantity.unit, Limits::of(sensor)?);
    // An input with no thermistor on it reads one end of the chip's range.
    if sensor.quantity.kind == "temperature" && (!(-55.0..200.0).contains(&value) || (126.5..=128.0).contains(&value)) {
        return None;
    }
    let target = format!("{}/{}/{}", sensor.chip.as_deref().unwrap_or("chip"), sensor.device, sensor.name);
    let subject = Subject(&target, sensor.quantity.kind);
    let message = format!("{} reads {}", sensor.label.as_ref().unwrap_or(&sensor.name), show_amount(value, unit));
    let high = subject.measures(value, Thresholds::rising(unit, limits.max, limits.critical), &message);
    let low = subject.measures(value, Thresholds::falling(unit, limits.min, None), &message);
    let finding = if !high.is_ok() {
        high
    } else if !low.is_ok() {
        low
    } else if limits.is_alarm_raised {
        subject.is(Status::Warn, format!("{message}, and the chip raises an alarm")).with_value(value, unit)
    } else {
        high
    };
    Some(finding.with_next("list_sensors", rows_where("device", &sensor.device)))
}
