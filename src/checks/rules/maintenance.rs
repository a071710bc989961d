//! `maintenance`: the times at which a finding is expected.

use jiff::Timestamp;
use jiff::civil::{DateTime, Time, Weekday};
use schemars::JsonSchema;
use serde::Deserialize;

use super::path_glob::PathGlob;
use crate::answer::Status;
use crate::checks::Finding;

#[derive(Deserialize, JsonSchema)]
pub struct Window {
    /// A glob, in which `*` does not cross a `/`; without it, any module.
    #[serde(default)]
    check: PathGlob,
    /// A glob, in which `*` does not cross a `/`; without it, any target.
    #[serde(default)]
    target: PathGlob,
    /// The first moment, with its offset, as in 2027-01-31T22:00:00Z.
    from: Option<Moment>,
    /// The last moment.
    to: Option<Moment>,
    /// HH:MM-HH:MM in the host's time zone. It may pass midnight.
    daily: Option<Daily>,
    /// The days on which `daily` holds, as in [sat, sun].
    #[serde(default)]
    weekdays: Vec<Day>,
    /// mute (the default) marks findings as silenced. warn lowers BAD and ERROR to WARN.
    action: Option<Action>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Action {
    Mute,
    Warn,
}

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
struct Moment(Timestamp);

impl TryFrom<String> for Moment {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.trim().parse().map(Self).map_err(|_| "write a date, a time and its offset, as in 2027-01-31T22:00:00Z")
    }
}

/// The first and the last minute.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
struct Daily(Time, Time);

impl TryFrom<String> for Daily {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let time = |text: &str| Time::strptime("%H:%M", text.trim()).ok();
        let times = text.split_once(['-', '–']).and_then(|(first, last)| Some(Self(time(first)?, time(last)?)));
        times.ok_or("write HH:MM-HH:MM, as in 23:30-01:00")
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
struct Day(Weekday);

impl TryFrom<String> for Day {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let start = text.trim().to_lowercase();
        let is_meant = |day: &Weekday| start.len() >= 3 && format!("{day:?}").to_lowercase().starts_with(&start);
        Weekday::Monday
            .cycle_forward()
            .take(7)
            .find(is_meant)
            .map(Self)
            .ok_or("write a day's name, as in sat or Sunday")
    }
}

impl Window {
    fn is_active(&self, now: Timestamp, local: Option<DateTime>) -> bool {
        let is_in_hours = |Daily(first, last): &Daily| {
            let Some(local) = local else { return false };
            let minute = jiff::civil::time(local.hour(), local.minute(), 0, 0);
            let (has_begun, has_not_ended) = (minute >= *first, minute <= *last);
            let is_on_day = self.weekdays.is_empty() || self.weekdays.iter().any(|Day(day)| *day == local.weekday());
            is_on_day && if first <= last { has_begun && has_not_ended } else { has_begun || has_not_ended }
        };
        self.from.as_ref().is_none_or(|Moment(from)| now >= *from)
            && self.to.as_ref().is_none_or(|Moment(to)| now <= *to)
            && self.daily.as_ref().is_none_or(is_in_hours)
    }

    /// Says so if the window is valid, but unlikely to be what was meant.
    pub(super) fn advice(&self) -> Option<&'static str> {
        if !self.weekdays.is_empty() && self.daily.is_none() {
            Some("`weekdays` counts only with `daily`, so this window holds on every day; add `daily: 00:00-23:59`")
        } else if self.target.text == "*" {
            Some("`*` does not cross a `/`, so it fits no mount point or URL; leave `target` out to fit them all")
        } else if self.from.as_ref().zip(self.to.as_ref()).is_some_and(|(from, to)| from.0 > to.0) {
            Some("`from` is after `to`, so this window never holds")
        } else {
            None
        }
    }
}

/// The first window that fits a finding and is active decides.
pub(super) fn apply(windows: &[Window], findings: &mut [Finding], now: Timestamp, local: Option<DateTime>) {
    let active: Vec<&Window> = windows.iter().filter(|window| window.is_active(now, local)).collect();
    for finding in findings {
        match active.iter().find(|window| window.check.fits(&finding.check) && window.target.fits(&finding.target)) {
            Some(window) if window.action == Some(Action::Warn) => {
                finding.set_status(finding.status.min(Status::Warn));
                finding.message.push_str(" [maintenance]");
            }
            Some(_) => finding.silence(|| "maintenance".to_owned()),
            None => {}
        }
    }
}
