use jiff::Timestamp;
use jiff::tz::Offset;
use proptest::prelude::*;

use super::stamp::{self, Stamp};
use super::{Head, fields, level_of};
use crate::host::logs::PRIORITIES;
use crate::testing::seeded;

fn written(stamp: Option<Stamp>) -> String {
    match stamp {
        Some(Stamp::Exact(time)) => time.to_string(),
        Some(Stamp::Local(time, zone)) => format!("{time}{}", zone.map_or("", |(name, _)| name)),
        Some(Stamp::Yearless { month, day, time }) => format!("{month}/{day} {time}"),
        None => "-".to_owned(),
    }
}

/// Each row has a line, its time, its level, and its message. A message of `=` is the whole line.
const FORMS: &str = r##"
Jan  5 08:00:01 web sshd[7]: error: kex failed ¦ 1/5 08:00:01 ¦ err ¦ web sshd[7]: error: kex failed
Jan  5 08:00:01 web app[7]: {"level":"warn"} ¦ 1/5 08:00:01 ¦ warning ¦ web app[7]: {"level":"warn"}
2026-01-31T08:00:00.5+01:00 web cron[1]: no error ¦ 2026-01-31T07:00:00.5Z ¦ - ¦ web cron[1]: no error
<11>1 2026-01-31T08:00:00Z web app 7 - - down ¦ 2026-01-31T08:00:00Z ¦ err ¦ web app 7 - - down
<28>Jan 31 08:00:00 web app: slow ¦ 1/31 08:00:00 ¦ warning ¦ web app: slow
2026-01-31 08:00:00,123 - app - WARNING - low ¦ 2026-01-31T08:00:00.123 ¦ warning ¦ app - WARNING - low
[2026-01-31 08:00:00] production.ERROR: oops ¦ 2026-01-31T08:00:00 ¦ err ¦ production.ERROR: oops
[2026-01-31 08:00:00,000: INFO/Main] ready ¦ 2026-01-31T08:00:00 ¦ info ¦ =
1769846400.250 sent 0 errors ¦ 2026-01-31T08:00:00.25Z ¦ - ¦ sent 0 errors
[1769846400123] ALERT down ¦ 2026-01-31T08:00:00.123Z ¦ alert ¦ ALERT down
4915112345678 called ¦ - ¦ - ¦ =
::1 - - [31/Jan/2026:08:00:00 -0500] "GET /INFO HTTP/1.1" 502 1 ¦ 2026-01-31T13:00:00Z ¦ err ¦ =
::1 - ERROR [31/Jan/2026:08:00:00 +0000] "GET /\" 500 1" 200 1 ¦ 2026-01-31T08:00:00Z ¦ info ¦ =
2026/01/31 08:00:00 [emerg] 7#7: bind() ¦ 2026-01-31T08:00:00 ¦ emerg ¦ [emerg] 7#7: bind()
[Sat Jan 31 08:00:00.000001 2026] [core:error] [pid 7] x ¦ 2026-01-31T08:00:00.000001 ¦ err ¦ [core:error] [pid 7] x
Sat Jan 31 08:00:00 PM UTC 2026 done ¦ 2026-01-31T20:00:00Z ¦ - ¦ done
2026-01-31 08:00:00.100 CET [7] me@db FATAL:  no ¦ 2026-01-31T08:00:00.1CET ¦ crit ¦ [7] me@db FATAL:  no
2026-01-31 08:00:00.100 +03 [7] LOG:  an ERROR ¦ 2026-01-31T05:00:00.1Z ¦ info ¦ [7] LOG:  an ERROR
2026-01-31T08:00:00.000000Z 0 [Warning] [MY-1] x ¦ 2026-01-31T08:00:00Z ¦ warning ¦ 0 [Warning] [MY-1] x
2026-01-31  8:00:00 0 [Note] ready ¦ 2026-01-31T08:00:00 ¦ notice ¦ 0 [Note] ready
260131  8:00:00 [ERROR] gone ¦ 2026-01-31T08:00:00 ¦ err ¦ [ERROR] gone
# Time: 2026-01-31T08:00:00.000000Z ¦ 2026-01-31T08:00:00Z ¦ - ¦ =
1:M 31 Jan 2026 08:00:00.007 # Can't save ¦ 2026-01-31T08:00:00.007 ¦ warning ¦ Can't save
[31-Jan-2026 08:00:00 UTC] NOTICE: ready ¦ 2026-01-31T08:00:00Z ¦ notice ¦ NOTICE: ready
Jan 31, 2026 12:00:00 AM Main run ¦ 2026-01-31T00:00:00 ¦ - ¦ Main run
E0131 08:00:00.000002       1 sync.go:7] lost ¦ 1/31 08:00:00.000002 ¦ err ¦ 1 sync.go:7] lost
WARN  [main] 2026-01-31 08:00:00,000 gc ¦ 2026-01-31T08:00:00 ¦ warning ¦ =
E, [2026-01-31T08:00:00.000000 #7] ERROR -- : x ¦ 2026-01-31T08:00:00 ¦ err ¦ =
{"a":{"level":"info","time":1},"msg":"\"x\"","level":50,"time":1769846400000} ¦ 2026-01-31T08:00:00Z ¦ err ¦ =
{"t":{"$date":"2026-01-31T08:00:00.000+00:00"},"s":"W"} ¦ 2026-01-31T08:00:00Z ¦ warning ¦ =
{"@timestamp": "2026-01-31T08:00:00Z", "log": {"level": "DEBUG"}, "cut ¦ 2026-01-31T08:00:00Z ¦ debug ¦ =
msg="level=info x" level=error ts=2026-01-31T08:00:00Z ¦ 2026-01-31T08:00:00Z ¦ err ¦ =
time="2026-01-31 08:00:00" level=fatal ¦ 2026-01-31T08:00:00 ¦ crit ¦ =
ERROR:root:lost ¦ - ¦ err ¦ =
the token expired at [2020-01-01 00:00:00] with no error ¦ - ¦ - ¦ =
2026-02-30 08:00:00 is no day ¦ - ¦ - ¦ =
01/02/2026 08:00:00 may be in January or in February ¦ - ¦ - ¦ =
"##;

#[test]
fn each_form_gives_its_time_its_level_and_its_message() {
    for row in FORMS.trim().lines() {
        let line = row.split(" ¦ ").next().unwrap();
        let head = Head::of(line);
        let level = level_of(line).map_or("-", |level| PRIORITIES[usize::from(level)]);
        let message = if head.message_start == 0 { "=" } else { &line[head.message_start..] };
        assert_eq!([line, &written(head.stamp), level, message].join(" ¦ "), row);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_time_is_read_back_however_it_was_written(second in 1_300_000_000i64..2_200_000_000, quarters in -48..=56) {
        let time = Timestamp::from_second(second).unwrap();
        let zoned = time.to_zoned_datetime(Offset::from_seconds(quarters * 900).unwrap().to_time_zone());
        for form in ["%FT%T%:z", "%F %T.000 %z", "%d/%b/%Y:%T %z", "%a, %d %b %Y %T %z", "%a %b %e %I:%M:%S %p %z %Y", "%s"] {
            let text = zoned.strftime(form).to_string();
            prop_assert_eq!(stamp::parse(&format!("{text} up")), Some((Stamp::Exact(time), text.len())), "{}", text);
        }
    }

    #[test]
    fn the_members_of_an_object_are_those_that_a_json_parser_finds(
        members in prop::collection::btree_map("[a-z]{1,4}", r#"[a-zé"\\,{}\[\]:]{0,6}"#, 0..5),
    ) {
        let nested = |text: &String| serde_json::json!([{"inner": text}, 7]);
        let object = serde_json::Value::from_iter(members.iter().map(|(name, text)| (name.clone(), nested(text))));
        let text = object.to_string();
        let found = fields::json(&text).map(|(name, value)| (name, value.parse::<serde_json::Value>().unwrap()));
        prop_assert_eq!(serde_json::Value::from_iter(found), object);
    }

    #[test]
    fn a_damaged_line_still_has_a_head_that_fits_it(row: prop::sample::Index, at: prop::sample::Index, junk in "[é\"\\\\ \t:=\\[0-9]{0,3}") {
        let line = row.get(&Vec::from_iter(FORMS.trim().lines())).split(" ¦ ").next().unwrap();
        let (start, end) = line.split_at(at.index(line.len()));
        for line in [format!("{start}{junk}"), format!("{start}{junk}{end}")] {
            let head = Head::of(&line);
            prop_assert!(line.get(head.message_start..head.body_start).is_some());
            prop_assert!(head.level(&line).is_none_or(|level| level < 8));
        }
    }
}
