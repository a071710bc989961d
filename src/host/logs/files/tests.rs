//! Reads of real files, where the test must act in the middle of a read or needs many cases.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use proptest::prelude::*;
use tempfile::TempDir;

use super::block::BLOCK_BYTES;
use super::*;
use crate::host::{Cause, Machine, WatchKey, Watchdog};
use crate::query::pattern;
use crate::testing::seeded;

struct Unwatched;

impl Watchdog for Unwatched {
    fn watch(&self, _: WatchKey, read: &mut dyn FnMut()) -> Result<(), Cause> {
        read();
        Ok(())
    }

    fn is_cancelled(&self) -> bool {
        false
    }
}

/// A host whose log is /var/log/syslog.
struct Staged(TempDir);

impl Staged {
    fn new() -> Self {
        readable::set_rules(Default::default(), Default::default());
        let root = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o755)).tempdir().unwrap();
        fs::create_dir_all(root.path().join("var/log")).unwrap();
        Self(root)
    }

    fn path(&self, suffix: &str) -> PathBuf {
        self.0.path().join(format!("var/log/syslog{suffix}"))
    }

    fn write(&self, suffix: &str, text: &str) {
        let mut file = fs::File::create(self.path(suffix)).unwrap();
        if suffix.ends_with(".gz") {
            flate2::write::GzEncoder::new(file, flate2::Compression::fast()).write_all(text.as_bytes()).unwrap();
        } else {
            file.write_all(text.as_bytes()).unwrap();
        }
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    /// Returns the entries oldest first, and the gaps. `after` is called with the count after each entry.
    fn read(&self, search: Search, cursor: Option<&str>, after: impl Fn(usize)) -> (Vec<Entry>, Vec<Gap>) {
        let machine = Machine::open(Some(self.0.path())).unwrap();
        let host = Host::new(&machine, &Unwatched, Instant::now() + Duration::from_secs(600));
        let (log, mut entries) = (Log::at(&host, Path::new("/var/log/syslog")), Vec::new());
        Reader::new(&host).read(&log, search, cursor.map(|cursor| cursor.parse().unwrap()), &mut |entry| {
            entries.push(entry);
            after(entries.len());
            ControlFlow::Continue(())
        });
        entries.reverse();
        (entries, host.gaps())
    }

    fn messages(&self) -> Vec<String> {
        messages(self.read(Search::default(), None, drop).0)
    }
}

fn messages(entries: Vec<Entry>) -> Vec<String> {
    entries.into_iter().map(|entry| entry.message.unwrap()).collect()
}

/// Lines of a kilobyte each, so that a few hundred fill a block.
fn numbered(numbers: std::ops::Range<i64>) -> String {
    let time = |number| Timestamp::from_second(1_700_000_000 + number).unwrap();
    numbers.map(|number| format!("{} {number} {}\n", time(number), "x".repeat(1000))).collect()
}

fn numbers(entries: Vec<Entry>) -> Vec<i64> {
    messages(entries).iter().map(|message| message.split(' ').next().unwrap().parse().unwrap()).collect()
}

#[test]
fn a_rotation_in_the_middle_of_a_read_neither_repeats_nor_loses_a_line() {
    let rotations: [fn(&Staged); 3] = [
        |log| log.rename("", ".1"),
        |log| _ = fs::copy(log.path(""), log.path(".1")).unwrap(),
        |log| log.write(".1.gz", &fs::read_to_string(log.path("")).unwrap()),
    ];
    for (rotate, at_count) in rotations.iter().flat_map(|rotate| [1, 600, 605].map(|count| (rotate, count))) {
        let log = Staged::new();
        for (suffix, range) in [(".2.gz", 0..10), (".1", 10..20), ("", 20..620)] {
            log.write(suffix, &numbered(range));
        }
        let (entries, gaps) = log.read(Search::default(), None, |count| {
            if count == at_count {
                log.rename(".2.gz", ".3.gz");
                log.rename(".1", ".2");
                rotate(&log);
                // The new text is longer than the old, so that no read comes up short.
                log.write("", &numbered(620..1300));
            }
        });
        assert_eq!((numbers(entries), gaps), (Vec::from_iter(0..620), Vec::new()), "at {at_count}");
    }
}

#[test]
fn a_file_that_is_emptied_in_the_middle_of_a_read_says_so() {
    let log = Staged::new();
    log.write("", &numbered(0..600));
    let (entries, gaps) = log.read(Search::default(), None, |_| log.write("", "again\n"));
    let found = numbers(entries);
    assert_eq!(found, Vec::from_iter(found[0]..600));
    assert!(found[0] > 0 && gaps[0].why.contains("emptied"), "{gaps:?}");
}

#[test]
fn a_copy_that_is_still_being_made_is_not_read_too() {
    let log = Staged::new();
    for (suffix, range) in [("", 10..20), (".1", 10..12), (".2", 0..10), (".2.gz", 0..7)] {
        log.write(suffix, &numbered(range));
    }
    assert_eq!(numbers(log.read(Search::default(), None, drop).0), Vec::from_iter(0..20));
    // These are alike by chance.
    for suffix in ["", ".1", ".2"] {
        log.write(suffix, "backup done\n");
    }
    fs::remove_file(log.path(".2.gz")).unwrap();
    assert_eq!(log.messages().len(), 3);
}

#[test]
fn a_compressed_file_gives_all_that_a_plain_one_does_however_many_passes_it_takes() {
    let log = Staged::new();
    // The padding is white space, which costs little to redact.
    let text: String = (0..900).map(|number| format!("{number} {} end\n", " ".repeat(8000))).collect();
    log.write(".1.gz", &text);
    for is_census in [false, true] {
        let mut found = numbers(log.read(Search { is_census, ..Search::default() }, None, drop).0);
        if is_census {
            found.sort_unstable();
        }
        assert_eq!(found, Vec::from_iter(0..900));
    }
}

/// A line of `=` parts the entries, and the first word after it is the entry's level.
const TRACES: &str = "\
= info
2026-01-31T08:00:00Z INFO retrying
java.io.IOException: closed
\tat a.B.run(B.java:7)
= err
2026-01-31T08:00:00Z ERROR query failed
org.app.DataException: in
### the second line of its message
\tat a.B.run(B.java:7)
Caused by: java.net.SocketException: reset
\t... 3 more
= info
2026-01-31T08:00:00Z INFO serving
= err
Traceback (most recent call last):
  File \"app.py\", line 1, in <module>
    run()
KeyError: 'a'

During handling of the above exception, another exception occurred:

Traceback (most recent call last):
  File \"app.py\", line 3, in <module>
app.NotFound: a
= info
level=info msg=started
= crit
panic: runtime error: index out of range [1] with length 1

goroutine 1 [running]:
main.(*Server).run(0xc000012345, {0x1, 0x2})
\t/app/main.go:8 +0x1d
main.main()
\t/app/main.go:3 +0x10
exit status 2
= -
listening on 8080
= err
/app/index.js:3
throw new TypeError('x');
^

TypeError: x
    at main (/app/index.js:3:7) {
  code: 'E'
}

Node.js v20.0.0
= err
Error: connect ECONNREFUSED
    at connect (node:net:1:2)
= err
thread 'main' panicked at src/main.rs:2:5:
out of tea
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace
= -
a line of its own
= err
2026-01-31T08:00:00Z [7] ERROR:  division by zero
2026-01-31T08:00:00Z [7] STATEMENT:  select
\t1/0
= -
# Time: 2026-01-31T08:00:00Z
# Query_time: 9.0
SELECT 1;
= -
{\"msg\":\"done\"}
";

#[test]
fn a_stack_trace_is_one_entry_in_a_file_in_syslog_and_in_a_container() {
    let expected = Vec::from_iter(format!("\n{TRACES}").split("\n= ").skip(1).map(|entry| {
        let (level, text) = entry.split_once('\n').unwrap();
        (level.to_owned(), text.lines().count())
    }));
    for prefix in ["", "2026-01-31T08:00:00Z stderr F ", "Jan 31 08:00:00 web app[7]: "] {
        let log = Staged::new();
        let lines = TRACES.lines().filter(|line| !line.starts_with("= "));
        // Syslog drops blank lines.
        let is_syslog = prefix.starts_with("Jan");
        let lines = lines.filter(|line| !(is_syslog && line.is_empty()));
        log.write("", &String::from_iter(lines.map(|line| format!("{prefix}{line}\n"))));
        let (entries, _) = log.read(Search::default(), None, drop);
        let level = |entry: &Entry| entry.level.map_or("-", |level| super::super::PRIORITIES[usize::from(level)]);
        let found =
            entries.iter().map(|entry| (level(entry).to_owned(), entry.message.as_ref().unwrap().lines().count()));
        let mut expected = expected.clone();
        if is_syslog {
            for (index, blank_lines) in [(3, 2), (5, 1), (7, 2)] {
                expected[index].1 -= blank_lines;
            }
            // There, a line that looks like no part of a trace may be any message, and so starts an entry.
            let entry = |level: &str, lines| (level.to_owned(), lines);
            expected.splice(12..13, [entry("-", 2), entry("-", 1)]);
            expected.splice(1..2, [entry("err", 2), entry("-", 4)]);
        }
        assert_eq!(Vec::from_iter(found), expected, "{prefix}: {entries:#?}");
    }
}

#[test]
fn no_line_of_a_key_comes_out_whatever_is_around_it_and_wherever_a_block_ends() {
    let body = ["MIIEvQIBADANBgkqhkiG9w0BAQEFAASC", "BKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"].concat();
    let key = ["-----BEGIN PRIVATE KEY-----", &body, &body, "Tail9xQz", "-----END PRIVATE KEY-----"];
    for form in [
        "LINE",
        "    LINE",
        "Jan 31 08:00:00 web app[7]: LINE",
        "2026-01-31 08:00:00 DEBUG tls: key: LINE;",
        r#"{"time":"2026-01-31T08:00:00Z","msg":"LINE","n":1}"#,
    ] {
        let text = String::from_iter(key.map(|line| form.replace("LINE", line) + "\n"));
        for split in text.match_indices('\n').map(|(at, _)| at) {
            let log = Staged::new();
            log.write("", &format!("up\n{}\n{text}down\n", " ".repeat(BLOCK_BYTES as usize - 5 - split)));
            let all = log.messages().join("\n");
            assert!(!all.contains("MIIE") && !all.contains("8cKj") && !all.contains("Tail"), "{all}");
            assert!(all.contains("BEGIN") && all.ends_with("\ndown"), "{all}");
        }
    }
}

#[test]
fn a_secret_on_the_line_after_its_label_is_hidden() {
    for text in [
        "2026-01-31T08:00:00Z LOG:  statement: ALTER ROLE a PASSWORD\n\t'Swordfish-7';",
        "2026-01-31T08:00:00Z LOG:  statement: ALTER ROLE a PASSWORD 'a\n\tSwordfish-7';",
        "2026-01-31T08:00:00Z config:\n  password: |\n    Swordfish-7\n  port: 1;",
        "2026-01-31T08:00:00Z body: {\n  \"api_key\":\n    \"Swordfish-7\"\n};",
        r#"{"statement":"ALTER ROLE a PASSWORD\n\t'Swordfish-7'"};"#,
        "Jan 31 08:00:00 db app[7]: CREATE USER a IDENTIFIED BY#012#011'Swordfish-7';",
        "pass\x1b[0mword=\x1b[1mSwordfish-7 ;",
        "2026-01-31T08:00:00Z stdout P password=Sword\n2026-01-31T08:00:00Z stdout F fish-7 ;",
    ] {
        let log = Staged::new();
        log.write("", text);
        let all = log.messages().join("\n");
        assert!(!all.contains("fish") && all.ends_with(';'), "{all}");
    }
}

#[test]
fn dockers_local_records_are_found_from_any_offset() {
    // The fields are the stream, the time 1, the line, "partial", and "last".
    let record = |line: &str, rest: &[u8]| {
        let message = [b"\x0a\x06stdout\x10\x01\x1a", &[line.len() as u8][..], line.as_bytes(), rest].concat();
        let length = (message.len() as u32).to_be_bytes();
        [&length[..], &message, &length].concat()
    };
    let bytes = [record("a", b""), record("b", b"\x20\x01\x2a\x02\x18\x01"), record("c", b"\x20\x01\x2a\x02\x08\x01")];
    let (skippable, bytes) = (bytes[0].len(), bytes.concat());
    for start in 0..=skippable {
        let lines = lines::joined(framing::Framing::of(&bytes).records(&bytes[start..], start == 0));
        let lines = Vec::from_iter(lines.iter().map(|line| str::from_utf8(&line.bytes).unwrap()));
        assert_eq!(lines, ["a", "bc"][usize::from(start > 0)..]);
    }
}

/// Runs of lines of every shape, some of them longer than an entry may be. Each line has its number.
fn assorted(runs: &[(usize, usize, usize)]) -> (String, usize) {
    let shapes = [
        "2026-01-31T08:00:00Z ERROR nN",
        "\tat nN",
        "Traceback (most recent call last): nN",
        "a.BadException: nN",
        "plain nN",
        "Caused by: nN",
    ];
    let lines = runs.iter().flat_map(|(shape, count, padding)| std::iter::repeat_n((shapes[*shape], *padding), *count));
    let lines = lines
        .enumerate()
        .map(|(number, (shape, padding))| shape.replace('N', &format!("{number};")) + &" ".repeat(padding) + "\n");
    (lines.collect(), runs.iter().map(|run| run.1).sum())
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 24, ..seeded() })]

    #[test]
    fn each_line_is_in_one_entry_and_neither_a_cursor_nor_a_search_changes_which(
        runs in prop::collection::vec((0..6usize, 1..40usize, prop::sample::select(vec![0, 500, 3000, 9000, 20_000])), 8..16),
        chosen: prop::sample::Index,
        suffix in prop::sample::select(vec!["", ".1.gz"]),
    ) {
        let (log, (text, count)) = (Staged::new(), assorted(&runs));
        log.write(suffix, &text);
        let (entries, _) = log.read(Search::default(), None, drop);
        let lines = entries.iter().flat_map(|entry| entry.message.as_ref().unwrap().lines());
        let found = lines.map(|line| line.rsplit_once('n').unwrap().1.trim_end_matches(';').parse().unwrap());
        prop_assert_eq!(Vec::<usize>::from_iter(found), Vec::from_iter(0..count));

        let index = chosen.index(entries.len());
        prop_assert_eq!(&log.read(Search::default(), Some(&entries[index].cursor), drop).0, &entries[..index]);

        let last_word = entries[index].message.as_ref().unwrap().rsplit(' ').next().unwrap();
        let matcher = Matcher::new(pattern::compile(last_word, true).unwrap(), true);
        let (matching, _) = log.read(Search { matcher: Some(&matcher), ..Search::default() }, None, drop);
        prop_assert_eq!(&matching, &entries[index..=index]);
    }
}
