//! Windows of time.

use jiff::Timestamp;

use super::*;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn numbers(result: &Value) -> Vec<i64> {
    messages(result).iter().map(|message| message.split(' ').next().unwrap().parse().unwrap()).collect()
}

#[test]
fn a_window_has_the_lines_that_are_a_little_out_of_order_and_costs_little_of_the_file() {
    const START: i64 = 1_700_000_000;
    // Each seventh request took four minutes, and a few lines come from a clock that is wrong.
    let second = |n: i64| match n {
        _ if n % 5000 < 20 => START + (n % 10_000 - 2500) * 9000,
        _ => START + n - if n % 7 == 0 { 240 } else { 0 },
    };
    let tree = with_app_log(String::from_iter((0..40_000).map(|n| format!("{} {n} {:500}.\n", at(second(n)), ""))));
    for (since, until) in [(39_700, 41_000), (19_900, 20_200), (0, 100)] {
        let arguments = json!({"path": APP, "since": at(START + since), "until": at(START + until), "lines": 900});
        let expected = (0..40_000).filter(|n| (START + since..=START + until).contains(&second(*n)));
        assert_eq!(numbers(&tree.call("read_log", arguments.clone())), Vec::from_iter(expected));

        let trace = tree.path("trace");
        let mut strace = isolated(std::process::Command::new("strace"));
        strace.args(["-f", "-s", "0", "-e", "trace=pread64", "-o"]).arg(&trace).arg(BINARY);
        call_with(tree.under(strace), "read_log", arguments);
        let bytes: u64 =
            sh(&format!("awk '{{ sum += $NF }} END {{ print sum }}' {}", trace.display())).parse().unwrap();
        assert!(bytes < 8 << 20, "{bytes} bytes of 21 MB were read for {since}");
    }
}

#[test]
fn local_times_are_those_of_date_across_both_changes_of_the_clock() {
    for change in ["2025-03-09T07:00:00Z", "2025-11-02T06:00:00Z"] {
        let (tree, change) =
            (in_zone("America/New_York").dir("var/log"), change.parse::<Timestamp>().unwrap().as_second());
        // Each line has its own second. An hour of them fills several blocks.
        sh(&format!(
            "cd {}/var/log; seq -f @%.0f {} 10 {} | TZ=America/New_York date -f - '+%b %e %T %s {:2000}.' >app.log
             touch -d 2026-01-01 app.log; gzip -1 <app.log >packed.log.1.gz; touch -r app.log packed.log.1.gz",
            tree.root(),
            change - 5400,
            change + 5400,
            ""
        ));
        for path in [APP, "/var/log/packed.log"] {
            for since in [change - 1800, change - 100, change + 1800, change + 3500] {
                let arguments = json!({"path": path, "since": at(since), "until": at(since + 200), "lines": 99});
                let result = tree.call("read_log", arguments);
                let expected = Vec::from_iter((since..=since + 200).step_by(10));
                assert_eq!(numbers(&result), expected, "{path}");
                assert_eq!(column(&result, "time"), Value::from_iter(expected.iter().map(|second| json!(at(*second)))));
            }
        }
    }
}

#[test]
fn a_line_with_no_time_is_in_any_window_that_it_may_be_from() {
    let tree = with_app_log("banner\n2020-01-01T00:00:00Z one\nbetween\n2020-01-02T00:00:00Z two\npanic: just now\n");
    let recent = app_log(&tree, json!({"since": "1h"}));
    assert_eq!(messages(&recent), ["panic: just now"]);
    assert_fields(&recent["rows"][0], json!({"time": "2020-01-02T00:00:00Z", "time_inferred": true, "level": "crit"}));
    assert_eq!(app_log(&tree, json!({"since": "2019-01-01"}))["begins_at"], "2020-01-01T00:00:00Z");

    let tree = with_app_log("01/02/2026 08:00:00 which month?\n");
    let undated = app_log(&tree, json!({"since": "1h"}));
    assert_fields(&undated["rows"][0], json!({"time": null}));
    assert_unavailable(&undated, APP, "no time in a known form");
    sh(&format!("touch -d '2 hours ago' {}{APP}", tree.root()));
    assert_fields(&app_log(&tree, json!({"since": "1h"})), json!({"rows": [], "unavailable": null}));
}
