use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{ANY_USER, HOST, HostCheck, Scope, rows_where};
use crate::answer::Status;
use crate::checks::Finding;
use crate::checks::finding::{Scale, Subject, show};
use crate::checks::module::{About, Settings};
use crate::host::sensor::{self, Sensor};
use crate::text::glob::Glob;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Sensors {
    /// Globs of targets to leave out, for a board that reports inputs with nothing wired to them.
    ignore: Vec<Glob>,
}

impl Settings for Sensors {
    const ABOUT: &'static About = &About {
        name: "sensors",
        summary: "Temperatures, fans and voltages, against the limits that their own chips hold.",
        symptoms: &[
            "BAD: a reading has reached the chip's critical limit.",
            "WARN: it is past the chip's maximum or minimum, or the chip raises an alarm. A limit that was never set is not used.",
        ],
        needs: ANY_USER,
        grant: None,
    };
}

impl HostCheck for Sensors {
    fn run(&self, scope: &mut Scope) {
        let (whole, sensors) = (Subject(HOST, "sensors"), sensor::list(scope.host));
        if sensors.iter().all(|sensor| sensor.value.is_none()) {
            return scope.does_not_apply(whole);
        }
        let is_watched = |finding: &Finding| !self.ignore.iter().any(|glob| glob.fits(&finding.target));
        let (fine, faulty): (Vec<_>, Vec<_>) =
            sensors.iter().filter_map(judge).filter(is_watched).partition(Finding::is_ok);
        if !scope.has_only_absences() && sensors.iter().all(|sensor| judge(sensor).is_none()) {
            return scope.failed(whole);
        }
        if faulty.is_empty() && !fine.is_empty() {
            let message = match scope.has_only_absences() {
                true => format!("all {} sensors that have limits are within them", fine.len()),
                false => {
                    format!("{} sensors are within their limits; some readings or limits cannot be read", fine.len())
                }
            };
            scope.add(whole.is(Status::Ok, message).then("list_sensors", json!({})));
        }
        faulty.into_iter().for_each(|finding| scope.add(finding));
    }
}

/// `None` for a sensor with no reading, or with nothing to hold it against.
fn judge(sensor: &Sensor) -> Option<Finding> {
    let (value, unit) = (sensor.value?, sensor.quantity.unit);
    let target = format!("{}/{}/{}", sensor.chip.as_deref().unwrap_or("chip"), sensor.device, sensor.name);
    let subject = Subject(&target, sensor.quantity.kind);
    let message = format!("{} reads {}", sensor.label.as_ref().unwrap_or(&sensor.name), show(value, unit));
    // Firmware leaves the limits that it does not use at zero, and the chip then raises an alarm for ever.
    let [min, max, critical] =
        [sensor.min, sensor.max, sensor.critical].map(|limit| limit.filter(|limit| *limit != 0.0));
    let is_unset = min.or(max).or(critical).is_none() && sensor.min.or(sensor.max).or(sensor.critical).is_some();
    // A fan may well run at its top speed, and a processor at its power limit.
    let max = max.filter(|max| !matches!(sensor.quantity.kind, "fan" | "power") && min.is_none_or(|min| min < *max));
    let high = subject.measures(value, Scale::rising(unit, max, critical), &message);
    let low = subject.measures(value, Scale::falling(unit, min, None), &message);
    let finding = match sensor.alarm.filter(|_| !is_unset) {
        _ if !high.is_ok() => high,
        _ if !low.is_ok() => low,
        Some(true) => {
            subject.is(Status::Warn, format!("{message}, and the chip raises an alarm")).counting(value, unit)
        }
        None if min.or(max).or(critical).is_none() => return None,
        _ => high,
    };
    Some(finding.then("list_sensors", rows_where("device", &sensor.device)))
}
