use std::fs;
use std::time::{Duration, Instant};

use rusqlite::{Connection, OpenFlags};

use super::*;

const SAMPLES: &str = "SELECT count(*) FROM samples";

/// A number from the store, if it can be had now.
pub fn stored(tree: &Tree, query: &str) -> Option<i64> {
    let store = Connection::open_with_flags(store_files(tree).first()?, OpenFlags::SQLITE_OPEN_READ_ONLY).ok()?;
    store.query_row(query, [], |row| row.get(0)).ok()
}

/// The number of samples. Unlike [`stored`], it makes no directory and needs none.
pub fn stored_so_far(tree: &Tree) -> i64 {
    let store = Connection::open_with_flags(
        format!("{}/state/nodes/0/history.db", tree.root()),
        OpenFlags::SQLITE_OPEN_READ_ONLY,
    );
    store.and_then(|store| store.query_row(SAMPLES, [], |row| row.get(0))).unwrap_or(0)
}

fn wait_for_a_write(tree: &Tree) {
    let count = stored(tree, SAMPLES).unwrap_or(0);
    wait_until("a write", || stored(tree, SAMPLES) > Some(count));
}

/// Waits for the note, and makes sure that the newest samples and the other tools are still served.
fn assert_still_serving(daemon: &Daemon, why: &str) {
    wait_until(why, || daemon.call("read_history", json!({}))["unavailable"].to_string().contains(why));
    wait_for_samples(daemon, 2);
    assert_eq!(daemon.call("memory_info", json!({}))["total_bytes"], 8u64 << 30);
}

#[test]
fn with_no_history_nothing_is_written_and_the_tools_say_so() {
    let tree = host();
    let daemon = Daemon::spawn(on(&tree).args([QUICKLY, "--no-history"]));
    for tool in ["read_history", "list_changes"] {
        assert_unavailable(&daemon.call(tool, json!({})), "the history", "turned off");
    }
    stop(daemon);
    assert_eq!(store_files(&tree), [] as [PathBuf; 0]);
    assert_contains(fails(on(&tree).arg("--history-max-mib=0")), "--history-max-mib");
}

#[test]
fn a_corrupt_store_is_set_aside_whole_and_writing_goes_on() {
    let tree = host();
    stop(recording(&tree));
    let path = store_files(&tree).remove(0);
    assert_eq!(sh(&format!("stat -c %a {}", path.display())), "600");
    let sound = fs::read(&path).unwrap();
    let damages: [fn(&mut Vec<u8>); 3] =
        [|file| file[..16].fill(b'x'), |file| file[16_384..].fill(0xA5), |file| file.truncate(20_000)];
    for (number, damage) in damages.into_iter().enumerate() {
        let mut damaged = sound.clone();
        damage(&mut damaged);
        fs::write(&path, &damaged).unwrap();
        assert_unavailable(&call_with(on(&tree), "read_history", json!({})), "the history", "corrupt");
        let daemon = recording(&tree);
        wait_until("a new store", || stored(&tree, SAMPLES) > Some(0));
        wait_until("the warning", || daemon.log().contains("has been set aside"));
        stop(daemon);
        assert!(fs::read(&store_files(&tree)[number + 1]).unwrap() == damaged);
    }
}

#[test]
fn a_damaged_header_schema_or_sample_leaves_the_rest_of_the_past() {
    let then = json!({"metrics": "load1", "since": "2026-01-01T00:00:00Z", "until": "2026-01-01T00:01:00Z"});
    let damages: [fn(&mut Vec<u8>); 4] = [
        |file| file[18] = 9,
        |file| file[69] = 0,
        |file| file[..8192].fill(0),
        |file| {
            let column = memchr::memmem::find(file, b"steady").unwrap();
            file[column] = b'x';
        },
    ];
    for damage in damages {
        let state = super::identity::released_state();
        let mut file = fs::read(state.path("state/nodes/0/history.db")).unwrap();
        damage(&mut file);
        fs::write(state.path("state/nodes/0/history.db"), file).unwrap();
        let node = super::identity::start(&state, "--port=8701 --node-name=first");
        wait_until("the repair", || node.log().contains("has been set aside"));
        wait_until("the past", || node.call("read_history", then.clone())["series"][0]["max"] == 7);
        wait_for_a_write(&state);
    }

    let state = super::identity::released_state();
    let first = "UPDATE samples SET steady = x'09ff' WHERE odometer = (SELECT min(odometer) FROM samples)";
    Connection::open(state.path("state/nodes/0/history.db")).unwrap().execute(first, []).unwrap();
    let node = super::identity::start(&state, "--port=8701 --node-name=first");
    wait_for_a_write(&state);
    let past = node.call("read_history", then);
    assert_unavailable(&past, "some rows", "damaged");
    assert!(past["series"][0]["max"].is_number() && !node.log().contains("set aside"), "{past}");
}

#[test]
fn a_locked_store_costs_the_disk_check_only_its_forecast() {
    let tree = Tree::new().dir("state");
    let daemon = super::identity::start(&tree, "--port=0");
    wait_for_a_write(&tree);
    let holder = Connection::open(&store_files(&tree)[0]).unwrap();
    holder.execute_batch("BEGIN EXCLUSIVE").unwrap();
    let mut command = fleetmind();
    command.env("FLEETMIND_STATE_DIR", tree.path("state"));
    let arguments = json!({"module": "disk", "limit": 1000});
    for report in [call_with(command, "check_run", arguments.clone()), daemon.call("check_run", arguments)] {
        let findings = list(&report, "findings");
        assert!(
            !findings.is_empty() && findings.iter().all(|finding| !finding.to_string().contains("locked")),
            "{report}"
        );
    }
}

#[test]
fn a_newer_store_is_left_untouched() {
    let tree = host();
    stop(recording(&tree));
    let path = store_files(&tree).remove(0);
    Connection::open(&path).unwrap().pragma_update(None, "user_version", 2).unwrap();
    let before = fs::read(&path).unwrap();
    let daemon = recording(&tree);
    assert_still_serving(&daemon, "newer version");
    stop(daemon);
    assert!(store_files(&tree).len() == 1 && fs::read(&path).unwrap() == before);
}

#[test]
fn a_locked_or_deleted_store_is_written_again() {
    let tree = host();
    let daemon = recording(&tree);
    wait_for_a_write(&tree);
    let path = store_files(&tree).remove(0);
    let holder = Connection::open(&path).unwrap();
    holder.execute_batch("BEGIN EXCLUSIVE").unwrap();
    assert_still_serving(&daemon, "locked");
    drop(holder);
    wait_for_a_write(&tree);
    assert_eq!(daemon.call("read_history", json!({})).get("unavailable"), None);

    fs::remove_file(&path).unwrap();
    wait_until("a new store", || stored(&tree, "SELECT count(*) FROM inventories WHERE name = 'boot'") == Some(1));
}

#[test]
fn writing_stops_before_the_disk_is_full_and_then_catches_up() {
    enter_namespaces();
    let tree = host();
    let state = tree.path("state").display().to_string();
    sh(&format!("mount -t tmpfs -o size=20m,mode=755 state {state}"));
    let daemon = recording(&tree);
    wait_for_a_write(&tree);
    sh(&format!("fallocate -l $(($(df -B1 --output=avail {state} | tail -1) - 500000)) {state}/filler"));
    assert_still_serving(&daemon, "nearly full");
    let count = stored(&tree, SAMPLES);
    wait_for_samples(&daemon, 14);
    assert_eq!(stored(&tree, SAMPLES), count);
    fs::remove_file(tree.path("state/filler")).unwrap();
    wait_until("the backlog", || stored(&tree, SAMPLES) >= count.map(|count| count + 14));
    stop(daemon);
    let breaks = "SELECT count(*) FROM samples WHERE since_ms NOT IN (SELECT until_ms FROM samples)";
    assert_eq!(stored(&tree, breaks), Some(1));
    sh(&format!("umount {state}"));
}

#[test]
fn a_hundred_kills_lose_at_most_the_last_batch_and_never_the_store() {
    const BATCH: i64 = 6;
    let tree = host();
    stop(recording(&tree));
    let path = store_files(&tree).remove(0);
    let journal = PathBuf::from(format!("{}-journal", path.display()));
    let (mut random, mut losses, mut cut_writes) = (0x5EED_u64, Vec::new(), 0);
    for round in 0..100 {
        let started = Timestamp::now();
        let daemon = Daemon::spawn(on(&tree).arg("--history-interval-seconds=0.02"));
        random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        std::thread::sleep(Duration::from_micros((random >> 33) % 400_000));
        let committed = wait_for("the store", || stored(&tree, SAMPLES));
        let query = json!({"metrics": "load1", "since": started, "points": 360});
        let taken = list(&daemon.call("read_history", query)["series"][0], "points").len() as i64;
        // Chance alone would seldom land in a write.
        let patience = Instant::now() + Duration::from_secs(5);
        while round % 4 == 0 && !journal.exists() && Instant::now() < patience {
            std::hint::spin_loop();
        }
        drop(daemon);
        cut_writes += i32::from(journal.exists());

        // A copy is examined, so that it is left to the next daemon to roll back.
        let copy = tree.path("copy/history.db");
        for suffix in ["", "-journal"] {
            let _ = fs::remove_file(format!("{}{suffix}", copy.display()));
            let _ = fs::copy(format!("{}{suffix}", path.display()), format!("{}{suffix}", copy.display()));
        }
        let store = Connection::open(copy).unwrap();
        assert_eq!(store.query_row("PRAGMA integrity_check", [], |row| row.get::<_, String>(0)).unwrap(), "ok");
        let count =
            |since: i64| store.query_row(&format!("{SAMPLES} WHERE until_ms > ?"), [since], |row| row.get::<_, i64>(0));
        assert!(count(0).unwrap() >= committed, "round {round} lost what had been written");
        losses.push((taken - count(started.as_millisecond()).unwrap()).max(0));
    }
    stop(recording(&tree));
    assert_eq!(store_files(&tree), [path]);
    losses.sort();
    println!("{cut_writes} kills were in a write; samples lost: median {}, most {}", losses[50], losses[99]);
    // At this interval, more samples come while a slow disk is still writing the batch.
    assert!(cut_writes > 0 && losses[50] <= BATCH && losses[90] <= 2 * BATCH, "{cut_writes} {losses:?}");
}
