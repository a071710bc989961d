//! Summarises samples, and deletes what is too old or does not fit.

use std::collections::BTreeSet;

use rusqlite::{Connection, OptionalExtension, params};

use super::frame::{self, Rollup};
use super::schema::{Tier, bytes_of_tables, odometer_bound};
use super::{Span, StoreError, versions};

pub(super) const SUMMARY_MS: i64 = 15 * 60_000;
const SUMMARY_SAMPLES: usize = 90;
const DAY_MS: i64 = 86_400_000;
const DAYS_KEPT: i64 = 30;
/// Each kind of change may have one row for each this many bytes of the store's limit, so that a flood of one kind
/// cannot push out the others.
const BYTES_PER_CHANGE: u64 = 16 * 1024;

/// How the store's limit is divided, in sixteenths. The two that are left are for SQLite's journal during a write.
const METRICS_SHARE: u64 = 10;
const VERSIONS_SHARE: u64 = 3;
const CHANGES_SHARE: u64 = 1;

/// Returns the odometer up to which a name that is in use at `odometer` is kept. It is rounded up, so that most batches
/// need not update the names.
pub(super) fn name_expiry(odometer: i64) -> i64 {
    (odometer / SUMMARY_MS).saturating_add(1).saturating_mul(SUMMARY_MS)
}

/// Returns the odometer from which recording goes on. A row whose odometer has leapt ahead is damaged, and is deleted,
/// since it would make all the others look too old to keep.
pub(super) fn resume(db: &Connection) -> Result<i64, StoreError> {
    // Samples are kept for a day, so even if some were lost, two are never this far apart.
    const LEAP: i64 = 2 * DAY_MS;
    let last_but_one = "SELECT odometer FROM samples ORDER BY odometer DESC LIMIT 1 OFFSET 1";
    if let Some(odometer) = db.query_row(last_but_one, [], |row| row.get::<_, i64>(0)).optional()? {
        for tier in [Tier::Samples, Tier::Summaries] {
            db.execute(&format!("DELETE FROM {} WHERE odometer > ?", tier.table()), [odometer.saturating_add(LEAP)])?;
        }
    }
    // The summaries are ahead only in a store that has lost its newest samples.
    Ok(odometer_bound(db, Tier::Samples, "max")?.max(odometer_bound(db, Tier::Summaries, "max")?).unwrap_or(0))
}

pub(super) fn apply(db: &Connection, odometer: i64, max_bytes: u64) -> Result<(), StoreError> {
    if summarise(db)? {
        drop_samples(db, odometer - DAY_MS)?;
        let oldest = odometer - DAYS_KEPT * DAY_MS;
        db.execute("DELETE FROM summaries WHERE odometer <= ?", [oldest])?;
        db.execute("DELETE FROM changes WHERE odometer <= ?", [oldest])?;
        drop_unused_authors(db)?;
        versions::drop_older(db, oldest)?;
        drop_unused_names(db)?;
    }
    cap_changes(db, (max_bytes / BYTES_PER_CHANGE) as i64)?;
    let share = |sixteenths: u64| max_bytes / 16 * sixteenths;
    // Measuring a table reads all its pages, so that is done only when the whole store is over that table's share.
    if used_bytes(db)? > share(VERSIONS_SHARE) {
        versions::fit_share(db, share(VERSIONS_SHARE))?;
    }
    if used_bytes(db)? > share(METRICS_SHARE) {
        let changes = bytes_of_tables(db, &["changes", "change_authors", "dropped_changes", "inventories"])?;
        // Changes are limited by their number. Only if many kinds are at that limit do they take from the metrics.
        let others = bytes_of_tables(db, &["file_versions"])? + changes.min(share(CHANGES_SHARE));
        while used_bytes(db)?.saturating_sub(others) > share(METRICS_SHARE) && make_room(db, odometer)? {
            drop_unused_names(db)?;
        }
    }
    Ok(())
}

/// Summarises each finished run of samples, and returns whether there was any. A run ends at a gap, so that gaps stay
/// exact.
fn summarise(db: &Connection) -> Result<bool, StoreError> {
    let done = odometer_bound(db, Tier::Summaries, "max")?.unwrap_or(0);
    let mut select = db.prepare("SELECT odometer, since_ms, until_ms FROM samples WHERE odometer > ? ORDER BY 1")?;
    let heads = select.query_map([done], |row| Ok((row.get(0)?, frame::span(row, 1))))?;
    let heads = heads.collect::<Result<Vec<(i64, _)>, _>>()?;
    let (mut run, mut has_any): (Vec<(i64, Span)>, _) = (Vec::new(), false);
    for head in heads.into_iter().filter_map(|(odometer, span)| Some((odometer, span.ok()?))) {
        if let (Some(first), Some(last)) = (run.first(), run.last()) {
            let span = Span { since: first.1.since, until: last.1.until };
            if head.1.since != span.until || span.length() >= SUMMARY_MS || run.len() == SUMMARY_SAMPLES {
                insert_summary(db, first.0, last.0, span)?;
                has_any = true;
                run.clear();
            }
        }
        run.push(head);
    }
    Ok(has_any)
}

fn insert_summary(db: &Connection, first: i64, last: i64, span: Span) -> Result<(), StoreError> {
    let (mut steady, mut top) = (Rollup::default(), Rollup::default());
    let mut select =
        db.prepare_cached("SELECT since_ms, until_ms, steady, top FROM samples WHERE odometer BETWEEN ? AND ?")?;
    let mut rows = select.query([first, last])?;
    while let Some(row) = rows.next()? {
        // What is damaged is left out, and the summary says for how long each value was measured.
        let Ok(span) = frame::span(row, 0) else { continue };
        for (rollup, column) in [(&mut steady, 2), (&mut top, 3)] {
            rollup.add(span, &frame::readings(row, column).unwrap_or_default());
        }
    }
    top.keep_top_subjects();
    let (steady, top) = (steady.summaries(span), top.summaries(span));
    let blobs = [postcard::to_allocvec(&steady)?, postcard::to_allocvec(&top)?];
    db.execute(
        "INSERT INTO summaries VALUES (?, ?, ?, ?, ?)",
        params![last, span.since, span.until, blobs[0], blobs[1]],
    )?;
    let names: BTreeSet<u32> = steady.iter().chain(&top).flat_map(|summary| <[u32; 2]>::from(summary.key)).collect();
    let mut renew = db.prepare_cached("UPDATE names SET in_summaries = ? WHERE id = ?")?;
    Ok(names.into_iter().try_for_each(|id| renew.execute(params![last, id]).map(drop))?)
}

/// Deletes samples up to the end of a summary, so that the two tiers meet exactly. Returns whether any were deleted.
fn drop_samples(db: &Connection, odometer: i64) -> Result<bool, StoreError> {
    let delete = "DELETE FROM samples WHERE odometer <= (SELECT max(odometer) FROM summaries WHERE odometer <= ?)";
    Ok(db.execute(delete, [odometer])? > 0)
}

fn drop_unused_names(db: &Connection) -> Result<(), StoreError> {
    let oldest = [odometer_bound(db, Tier::Samples, "min")?, odometer_bound(db, Tier::Summaries, "min")?]
        .map(|min| min.unwrap_or(1));
    Ok(db.execute("DELETE FROM names WHERE in_samples < ? AND in_summaries < ?", oldest).map(drop)?)
}

/// Deletes the oldest rows of the tier (samples or summaries) that is nearer to its full retention. Returns false if
/// nothing more can be deleted.
fn make_room(db: &Connection, odometer: i64) -> Result<bool, StoreError> {
    let Some((samples, summaries)) =
        odometer_bound(db, Tier::Samples, "min")?.zip(odometer_bound(db, Tier::Summaries, "min")?)
    else {
        return Ok(false);
    };
    let next_summary = "SELECT odometer FROM summaries WHERE odometer >= ? ORDER BY 1 LIMIT 1";
    match db.query_row(next_summary, [samples], |row| row.get(0)).optional()? {
        Some(end) if odometer - samples >= (odometer - summaries) / DAYS_KEPT => drop_samples(db, end),
        // The newest summary must stay, because it marks how far the samples have been summarised.
        _ if odometer_bound(db, Tier::Summaries, "max")? == Some(summaries) => Ok(false),
        _ => {
            let older =
                "DELETE FROM summaries WHERE odometer <= ? AND odometer < (SELECT max(odometer) FROM summaries)";
            Ok(db.execute(older, [summaries + (odometer - summaries) / 50])? > 0)
        }
    }
}

fn used_bytes(db: &Connection) -> Result<u64, StoreError> {
    let count = |name| db.pragma_query_value(None, name, |row| row.get::<_, u32>(0)).map(u64::from);
    Ok(count("page_count")?.saturating_sub(count("freelist_count")?) * count("page_size")?)
}

/// The subject that has the most changes loses its oldest first, so that it cannot push out those of the others.
fn cap_changes(db: &Connection, max_rows: i64) -> Result<(), StoreError> {
    let mut over_limit = db.prepare("SELECT kind FROM changes GROUP BY kind HAVING count(*) > ?")?;
    for kind in over_limit.query_map([max_rows], |row| row.get(0))?.collect::<Result<Vec<String>, _>>()? {
        let delete = "DELETE FROM changes WHERE id IN (
                SELECT id FROM changes WHERE kind = ?
                ORDER BY row_number() OVER (PARTITION BY subject ORDER BY id DESC), id DESC LIMIT -1 OFFSET ?
            ) RETURNING time_ms";
        let mut delete = db.prepare_cached(delete)?;
        let times = delete.query_map(params![kind, max_rows], |row| row.get(0))?.collect::<Result<Vec<i64>, _>>()?;
        note_dropped(db, &kind, times.into_iter().max().unwrap_or_default())?;
        drop_unused_authors(db)?;
    }
    Ok(())
}

fn drop_unused_authors(db: &Connection) -> Result<(), StoreError> {
    Ok(db.execute("DELETE FROM change_authors WHERE change_id NOT IN (SELECT id FROM changes)", []).map(drop)?)
}

pub(super) fn note_dropped(db: &Connection, kind: &str, until: i64) -> Result<(), StoreError> {
    let upsert = "INSERT INTO dropped_changes VALUES (?1, ?2) ON CONFLICT DO UPDATE SET until_ms = max(until_ms, ?2)";
    Ok(db.execute(upsert, params![kind, until]).map(drop)?)
}
