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
            "WARN: it is past the chip's maximum or minimum, or the chip raises an alarm. A limit that was never set is not used.",
        ],
        source: &sources::SENSORS,
        other_sources: &[],
    };
    type Snapshot = Reading<Snapshot>;

    fn observe(&self, observer: &mut Observer) -> Self::Snapshot {
        observer.if_present(|host| {
            let sensors = sensor::list(host);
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
            let (fine, faulty): (Vec<_>, Vec<_>) =
                sensors.iter().filter_map(judge_sensor).filter(is_watched).partition(Finding::is_ok);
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
        // Firmware leaves the limits that it does not use at zero, and the chip then raises an alarm for ever.
        let [min, max, critical] =
            [sensor.min, sensor.max, sensor.critical].map(|limit| limit.filter(|limit| *limit != 0.0));
        let is_unset = min.or(max).or(critical).is_none() && sensor.min.or(sensor.max).or(sensor.critical).is_some();
        let alarm = sensor.alarm.filter(|_| !is_unset);
        // Reaching the upper limit is no fault for a fan's speed or a processor's power.
        let max =
            max.filter(|max| !matches!(sensor.quantity.kind, "fan" | "power") && min.is_none_or(|min| min < *max));
        let has_any = alarm.is_some() || min.or(max).or(critical).is_some();
        has_any.then_some(Self { min, max, critical, is_alarm_raised: alarm == Some(true) })
    }
}

fn judge_sensor(sensor: &Sensor) -> Option<Finding> {
    let (value, unit, limits) = (sensor.value?, sensor.quantity.unit, Limits::of(sensor)?);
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
