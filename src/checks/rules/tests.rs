use proptest::prelude::*;

use super::*;
use crate::answer::Status;
use crate::checks::kit::Subject;
use crate::config::yaml;
use crate::testing::seeded;

/// The rules with their times of day in New York, and the problems.
fn read(text: &str) -> (Rules, Vec<String>) {
    let mut review = Review::default();
    let mut rules = Rules::read(&yaml::parse(text, "c.yml".as_ref()).unwrap(), Vec::new(), &mut review);
    rules.zone = TimeZone::posix("EST5EDT,M3.2.0,M11.1.0").ok();
    (rules, review.problems.into_iter().map(|problem| problem.message).collect())
}

fn finding(check: &str, target: &str, status: Status) -> Finding {
    Finding { check: check.to_owned(), ..Subject(target, "x").is(status, "m") }
}

/// What becomes of each finding.
fn applied(text: &str, now: &str, findings: &[(&str, &str, Status)]) -> Vec<String> {
    let (rules, problems) = read(text);
    assert_eq!(problems, [""; 0]);
    let mut findings: Vec<Finding> =
        findings.iter().map(|(check, target, status)| finding(check, target, *status)).collect();
    rules.apply(&mut findings, now.parse().unwrap());
    let describe = |finding: Finding| {
        let by = finding.silenced_by.or(finding.suppressed_by).map(|by| format!(" by {by}"));
        format!("{}{}", finding.status.name(), by.unwrap_or_default())
    };
    findings.into_iter().map(describe).collect()
}

fn is_muted(window: &str, now: &str, target: &str) -> bool {
    applied(&format!("maintenance: [{window}]"), now, &[("disk", target, Status::Bad)]) == ["BAD by maintenance"]
}

const NOON: &str = "2027-01-09T12:00:00Z";

#[test]
fn a_window_holds_from_its_first_moment_to_its_last() {
    let window = "{from: 2027-01-09T10:00:00Z, to: '2027-01-09 07:00:00-05:00'}";
    let held = ["09:59:59", "10:00:00", "12:00:00", "12:00:01"]
        .map(|time| is_muted(window, &format!("2027-01-09T{time}Z"), "/"));
    assert_eq!(held, [false, true, true, false]);
}

#[test]
fn a_daily_window_is_in_local_time_may_pass_midnight_and_goes_by_the_present_day() {
    // The ninth is a Saturday.
    let held = |time: &str| is_muted("{daily: 23:30-1:00, weekdays: [SATUR]}", &format!("2027-01-{time}-05:00"), "/");
    assert_eq!(["09T23:29:59", "09T23:30:00", "10T00:10:00"].map(held), [false, true, false]);
    assert_eq!(["09T00:10:00", "09T01:00:59", "09T01:01:00"].map(held), [true, true, false]);
    assert!(is_muted("{weekdays: mon}", NOON, "/"), "weekdays count only with daily");
}

#[test]
fn a_star_does_not_cross_a_slash() {
    let fits = |glob: &str, target| is_muted(&format!("{{target: '{glob}'}}"), NOON, target);
    assert!(fits("/var/*", "/var/log") && !fits("/var/*", "/var/lib/x") && !fits("*", "/") && fits("", "/"));
    assert!(fits("web[1-3]:*", "WEB2:80") && !fits("web[^2]:80", "web2:80") && fits("[::1]:80", "[::1]:80"));
    assert!(fits(r"a\*.b", "a*.b") && !fits(r"a\*.b", "ax.b") && !fits("a?.b", "axxb"));
}

#[test]
fn the_first_active_window_decides_and_warn_only_lowers() {
    let text = "maintenance: [{check: tcp, to: 2020-01-01T00:00:00Z}, {check: tcp, action: WARN}, {check: '*'}]";
    let found = [("tcp", "a", Status::Error), ("tcp", "b", Status::Ok), ("disk", "/", Status::Ok)];
    assert_eq!(applied(text, NOON, &found), ["WARN", "OK", "OK by maintenance"]);
}

#[test]
fn a_rule_with_a_mistake_is_a_problem_and_mutes_nothing() {
    for window in [
        "{daily: 25:00-26:00}",
        "{from: 2027-01-01}",
        "{chek: disk}",
        "{check: tcp, daily: }",
        "{}",
        "{target: '[a'}",
        "{weekdays: su, daily: 1:00-2:00}",
        "disk",
    ] {
        let (rules, problems) = read(&format!("maintenance: [{window}, ~]"));
        assert!(rules.maintenance.is_empty() && problems.len() == 1, "{window}: {problems:?}");
    }
    let (rules, problems) =
        read("depends_on: [{check: a, on_check: b}, {check: b, on_check: c}, {check: c, on_check: a}, {check: d}]");
    assert_eq!((rules.depends_on.len(), problems.len()), (2, 2), "{problems:?}");
}

#[test]
fn a_fault_is_lowered_only_while_its_cause_is_a_fault_that_counts() {
    let text =
        "depends_on: [{check: http, on_check: tcp, same_host: true, on_target: other}, {check: tcp, on_check: dns}]";
    let (url, elsewhere) = (("http", "https://me@Web:8443/x", Status::Bad), ("http", "http://[::1]/", Status::Bad));
    let found = [url, elsewhere, ("tcp", "web:22", Status::Error), ("dns", "web", Status::Bad)];
    assert_eq!(applied(text, NOON, &found), ["WARN by tcp web:22", "BAD", "WARN by dns web", "BAD"]);
    assert_eq!(applied(text, NOON, &[url, ("tcp", "web:22", Status::Warn)]), ["BAD", "WARN"]);
    let muted = format!("{text}\nmaintenance: [{{check: tcp}}]");
    assert_eq!(applied(&muted, NOON, &[url, ("tcp", "web:22", Status::Bad)]), ["BAD", "BAD by maintenance"]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_rules_of_dependence_lower_every_fault(
        rules in prop::collection::vec(("(tcp|dns|http|\\*|)", "(tcp|dns|http)", "[ab*]?", any::<bool>()), 0..6),
        faults in prop::collection::vec(("(tcp|dns|http)", "[ab]"), 1..6),
    ) {
        let rule = |(check, on, target, same)| format!("{{check: '{check}', on_check: {on}, on_target: '{target}', same_host: {same}}},");
        let (rules, _) = read(&format!("depends_on: [{}]", rules.into_iter().map(rule).collect::<String>()));
        let mut findings: Vec<Finding> = faults.iter().map(|(check, target)| finding(check, target, Status::Bad)).collect();
        rules.apply(&mut findings, Timestamp::UNIX_EPOCH);
        prop_assert!(findings.iter().any(|finding| finding.status == Status::Bad));
    }
}
