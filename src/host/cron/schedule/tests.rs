use proptest::prelude::*;

use super::*;
use crate::testing::seeded;

/// Zones with the instants of 2027 at which their clocks change: by an hour, at midnight, and by half an hour.
const ZONES: [(&str, [&str; 2]); 3] = [
    ("CET-1CEST,M3.5.0,M10.5.0/3", ["2027-03-28T01:00Z", "2027-10-31T01:00Z"]),
    ("<-04>4<-03>,M9.1.6/24,M4.1.6/24", ["2027-09-05T04:00Z", "2027-04-04T03:00Z"]),
    ("<+1030>-10:30<+11>-11,M10.1.0,M4.1.0", ["2027-10-02T15:30Z", "2027-04-03T15:00Z"]),
];
const MINUTES_SIMULATED: i64 = 3 * 24 * 60;

fn parse(text: &str, flavour: Flavour) -> Result<Schedule, &'static str> {
    Schedule::parse(text.split(' ').collect::<Vec<_>>().try_into().unwrap(), flavour)
}

/// A field's text, with the values that it names.
fn field(first: i8, last: i8, likely_last: i8) -> impl Strategy<Value = (String, Vec<i8>)> {
    let value = move || prop_oneof![first..=likely_last, first..=last];
    let element = prop_oneof![
        Just(("*".to_owned(), Vec::from_iter(first..=last))),
        (1..20usize).prop_map(move |step| (format!("*/{step}"), (first..=last).step_by(step).collect())),
        value().prop_map(|value| (value.to_string(), vec![value])),
        (value(), value(), 1..4usize)
            .prop_map(|(a, b, step)| (format!("{a}-{b}/{step}"), (a..=b).step_by(step).collect())),
    ];
    prop::collection::vec(element, 1..3).prop_map(|elements| {
        let (texts, values): (Vec<String>, Vec<Vec<i8>>) = elements.into_iter().unzip();
        (texts.join(","), values.concat())
    })
}

/// Wakes each minute as the daemon does. It keeps the latest local minute that it has dealt with, so that a job at a
/// fixed time neither misses a skipped minute nor runs again in a repeated one.
fn simulated_starts(fields: &[(String, Vec<i8>); 5], zone: &TimeZone, from: Timestamp) -> Vec<Timestamp> {
    let is_star = |index: usize| fields[index].0.starts_with('*');
    let names = |index: usize, value: i8| fields[index].1.contains(&value);
    let fits = |time: DateTime| {
        let weekday = time.weekday().to_monday_one_offset();
        let (by_day, by_weekday) = (names(2, time.day()), names(4, weekday) || names(4, weekday % 7));
        let fits_day = if is_star(2) || is_star(4) { by_day && by_weekday } else { by_day || by_weekday };
        names(0, time.minute()) && names(1, time.hour()) && names(3, time.month()) && fits_day
    };
    let mut dealt_with = zone.to_datetime(from);
    let is_start = |now: &Timestamp| {
        let (local, mut is_due) = (zone.to_datetime(*now), false);
        while dealt_with < local {
            dealt_with += SignedDuration::from_mins(1);
            is_due |= fits(dealt_with);
        }
        if is_star(0) || is_star(1) { fits(local) } else { is_due }
    };
    (1..=MINUTES_SIMULATED).map(|minute| from + SignedDuration::from_mins(minute)).filter(is_start).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_next_run_is_the_one_that_a_daemon_waking_each_minute_starts(
        fields in (field(0, 59, 59), field(0, 23, 3), field(1, 31, 5), field(1, 12, 12), field(0, 7, 1)),
        any_month in any::<bool>(),
        (zone, changes) in prop::sample::select(&ZONES[..]),
        change in 0..2usize,
        seconds_from_change in prop::collection::vec(prop_oneof![-7200..7200i64, -86_400..86_400i64], 12),
    ) {
        let mut fields: [(String, Vec<i8>); 5] = fields.into();
        if any_month {
            fields[3] = ("*".into(), (1..=12).collect());
        }
        let (zone, change) = (TimeZone::posix(zone).unwrap(), changes[change].parse::<Timestamp>().unwrap());
        prop_assert_eq!(zone.following(change - MAX_SHIFT).next().unwrap().timestamp(), change);
        let from = change - SignedDuration::from_hours(25);
        let starts = simulated_starts(&fields, &zone, from);
        let schedule = Schedule::parse(fields.each_ref().map(|(text, _)| text.as_str()), Flavour::Debian).unwrap();
        for seconds in seconds_from_change {
            let now = change + SignedDuration::from_secs(seconds);
            let next = schedule.next_after(now, &zone);
            prop_assert_eq!(next.is_some(), schedule.ever_comes());
            let in_reach = next.filter(|next| *next <= from + SignedDuration::from_mins(MINUTES_SIMULATED));
            prop_assert_eq!(in_reach, starts.iter().copied().find(|start| *start > now), "after {}", now);
        }
    }

    #[test]
    fn no_field_causes_a_panic(texts in prop::array::uniform5("[-0-9*/,~a-z\u{e9}]{0,12}"), is_cronie in any::<bool>()) {
        let flavour = if is_cronie { Flavour::Cronie } else { Flavour::Debian };
        for index in 0..5 {
            let mut fields = ["*"; 5];
            fields[index] = &texts[index];
            if let Ok(schedule) = Schedule::parse(fields, flavour) {
                prop_assert_eq!(schedule.next_after(Timestamp::UNIX_EPOCH, &TimeZone::UTC).is_some(), schedule.ever_comes());
            }
        }
    }
}

#[test]
fn a_rare_date_is_found_and_one_that_never_comes_is_not() {
    let next =
        |text| parse(text, Flavour::Debian).unwrap().next_after("2027-01-01T00:00Z".parse().unwrap(), &TimeZone::UTC);
    for (text, expected) in [
        ("0 0 29 2 *", Some("2028-02-29T00:00:00Z")),
        ("0 0 29 2 */7", Some("2032-02-29T00:00:00Z")),
        ("0 0 30 2 mon", Some("2027-02-01T00:00:00Z")),
        ("0 0 30 2 *", None),
        ("0 0 31 4,jun *", None),
        ("0 22-2 * * *", None),
    ] {
        assert_eq!(next(text).map(|time| time.to_string()).as_deref(), expected, "{text}");
    }
}

#[test]
fn the_two_crons_differ_in_what_they_accept() {
    for (text, debian, cronie) in [
        ("0 0 * * 5#2", Ok(true), Err("day of week")),
        ("0~30 ~ * * *", Err("hour"), Ok(true)),
        ("0 0 * * fri-sun", Ok(false), Ok(true)),
        ("5/10 * * * *", Err("minute"), Err("minute")),
        ("0 0 ? * *", Err("day of month"), Err("day of month")),
    ] {
        let comes = |flavour| parse(text, flavour).map(|schedule| schedule.ever_comes());
        assert_eq!((comes(Flavour::Debian), comes(Flavour::Cronie)), (debian, cronie), "{text}");
    }
}
