//! Reads the store and the backlog as one history.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, OpenFlags, Params, Row};

use super::backlog::Batch;
use super::frame::{self, LONGEST_FRAME_MS};
use super::schema::{self, Tier};
use super::{Backlog, Change, Inventory, Span, StoreError};

/// How long a reader waits for the lock. On a healthy disk, no write holds it that long.
const LOCK_WAIT: Duration = Duration::from_millis(400);

/// Runs a step that reads the disk, and so may hang, under a watchdog. It returns false if it refused to run the step.
pub type Guard<'a> = &'a dyn Fn(&mut dyn FnMut()) -> bool;

/// One consistent view of the history. The recorder cannot write while it exists.
pub struct Reader<'a> {
    db: Option<Connection>,
    guard: Guard<'a>,
    pub(super) unwritten: Batch,
    /// This is false for a store that only the first release has written.
    pub(super) has_added_tables: bool,
    has_met_damage: Cell<bool>,
}

fn guarded<T>(guard: Guard, mut step: impl FnMut() -> Result<T, StoreError>) -> Result<T, StoreError> {
    let mut outcome = Err(StoreError::Stuck);
    guard(&mut || outcome = step());
    outcome
}

impl<'a> Reader<'a> {
    pub fn open(path: Option<&Path>, backlog: Option<&Backlog>, guard: Guard<'a>) -> Result<Self, StoreError> {
        let open = |path: &Path| {
            if !path.try_exists()? {
                return Ok(None);
            }
            let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
            db.busy_timeout(LOCK_WAIT)?;
            // The schema is not trusted, because root may be reading a file that a less privileged user wrote.
            db.execute_batch("PRAGMA trusted_schema = OFF; BEGIN")?;
            if !schema::is_present(&db)? {
                return Ok(None);
            }
            schema::limit_memory(&db)?;
            Ok(Some(db))
        };
        let db = path.map(|path| guarded(guard, || open(path))).transpose()?.flatten();
        let has_added_tables = db.as_ref().map_or(Ok(false), |db| guarded(guard, || schema::has_added_tables(db)))?;
        // The backlog is copied while the store is locked. So if anything is in both, it is the store's last batch,
        // which is removed from the copy here.
        let unwritten = backlog.map(Backlog::batch).unwrap_or_default();
        let mut reader = Self { db, guard, unwritten, has_added_tables, has_met_damage: Cell::new(false) };
        let last = reader.last_stored()?;
        if let Some(index) = reader.unwritten.samples.iter().position(|sample| Some(sample.span) == last) {
            reader.unwritten.samples.drain(..=index);
        }
        // Damage matters only where a query meets it.
        reader.has_met_damage.set(false);
        Ok(reader)
    }

    /// Whether a query has passed over rows that cannot be decoded.
    pub fn has_met_damage(&self) -> bool {
        self.has_met_damage.get()
    }

    pub(super) fn each_row(
        &self,
        sql: &str,
        parameters: impl Params + Copy,
        mut each: impl FnMut(&Row) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let Some(db) = &self.db else { return Ok(()) };
        let mut select = guarded(self.guard, || Ok(db.prepare_cached(sql)?))?;
        let mut rows = select.query(parameters)?;
        let mut unless_damaged = |row: &Row| match each(row) {
            Err(StoreError::DamagedRow) => {
                self.has_met_damage.set(true);
                Ok(())
            }
            outcome => outcome,
        };
        while guarded(self.guard, || rows.next()?.map(&mut unless_damaged).transpose())?.is_some() {}
        Ok(())
    }

    /// Looks up a name. Call it only within [`Self::each_row`], which provides the guard. It is `None` if the name or
    /// its id is damaged.
    pub(super) fn name(&self, id: u32) -> Result<Option<super::Subject>, StoreError> {
        let db = self.db.as_ref().ok_or(StoreError::Stuck)?;
        let subject = |row: &Row| Ok(super::Subject { name: row.get(0)?, details: row.get(1)? });
        let found = db.prepare_cached("SELECT name, details FROM names WHERE id = ?")?.query_row([id], subject);
        match found.map_err(StoreError::from) {
            Err(StoreError::DamagedRow) => {
                self.has_met_damage.set(true);
                Ok(None)
            }
            found => found.map(Some),
        }
    }

    fn last_stored(&self) -> Result<Option<Span>, StoreError> {
        let mut last = None;
        self.each_row("SELECT since_ms, until_ms FROM samples ORDER BY odometer DESC LIMIT 1", (), |row| {
            last = Some(frame::span(row, 0)?);
            Ok(())
        })?;
        Ok(last)
    }

    /// Returns the span of the newest sample.
    pub fn last_span(&self) -> Result<Option<Span>, StoreError> {
        Ok(self.unwritten.samples.back().map(|sample| sample.span).or(self.last_stored()?))
    }

    /// Calls `each` with the span and the `columns` of each stored frame that overlaps the window, in the order of
    /// recording. Summaries are used where the samples are gone, or, with `is_coarse`, wherever there are any.
    pub(super) fn each_frame(
        &self,
        window: Span,
        is_coarse: bool,
        columns: &str,
        mut each: impl FnMut(Tier, Span, &Row) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let Some(db) = &self.db else { return Ok(()) };
        let boundary = guarded(self.guard, || {
            Ok(match is_coarse {
                true => schema::odometer_bound(db, Tier::Summaries, "max")?.unwrap_or(0),
                false => {
                    schema::odometer_bound(db, Tier::Samples, "min")?.map_or(i64::MAX, |first| first.saturating_sub(1))
                }
            })
        })?;
        for (tier, side) in [(Tier::Summaries, "<="), (Tier::Samples, ">")] {
            let table = tier.table();
            // The subquery sorts only the keys, which keeps the large frames out of SQLite's sorter.
            let sql = format!(
                "SELECT since_ms, until_ms{columns} FROM {table} WHERE odometer IN (
                    SELECT odometer FROM {table} INDEXED BY {table}_by_time
                    WHERE until_ms > ?1 AND until_ms < ?2 AND since_ms < ?3 AND odometer {side} ?4
                ) ORDER BY odometer"
            );
            let bounds = (window.since, window.until.saturating_add(LONGEST_FRAME_MS), window.until, boundary);
            self.each_row(&sql, bounds, |row| each(tier, frame::span(row, 0)?, row))?;
        }
        Ok(())
    }

    /// Returns the recorded spans that touch the window, in order of time.
    pub fn coverage(&self, window: Span) -> Result<Vec<Span>, StoreError> {
        let unwritten = self.unwritten.samples.iter().map(|sample| sample.span);
        let mut spans: Vec<Span> = unwritten.filter(|span| span.overlaps(window)).collect();
        self.each_frame(window, true, "", |_, span, _| {
            spans.push(span);
            Ok(())
        })?;
        spans.sort_by_key(|span| span.since);
        spans.dedup_by(|next, joined| {
            let touches = next.since <= joined.until;
            joined.until = if touches { joined.until.max(next.until) } else { joined.until };
            touches
        });
        Ok(spans)
    }

    /// Returns the changes of these kinds, in the order of recording. An empty `kinds` selects every kind.
    pub fn changes(&self, window: Span, kinds: &[&str]) -> Result<Vec<Change>, StoreError> {
        let is_wanted = |kind: &str| kinds.is_empty() || kinds.contains(&kind);
        let mut changes = Vec::new();
        // The time is matched too, since the first release may have given the id of a deleted change to another.
        let by = match self.has_added_tables {
            true => "(SELECT author FROM change_authors WHERE change_id = changes.id AND time_ms = changes.time_ms)",
            false => "NULL",
        };
        let sql = format!(
            "SELECT time_ms, not_before_ms, kind, subject, before, after, {by} FROM changes
             WHERE time_ms BETWEEN ? AND ? ORDER BY id"
        );
        self.each_row(&sql, (window.since, window.until), |row| {
            let (time, not_before, kind, subject, before, after, by): (_, _, String, _, _, _, _) = row.try_into()?;
            changes.extend(is_wanted(&kind).then_some(Change { time, not_before, kind, subject, before, after, by }));
            Ok(())
        })?;
        let in_window =
            |change: &&Change| (window.since..=window.until).contains(&change.time) && is_wanted(&change.kind);
        let unwritten: Vec<&Change> = self.unwritten.changes.iter().map(|change| &**change).filter(in_window).collect();
        let written = unwritten.iter().position(|change| Some(*change) == changes.last()).map_or(0, |index| index + 1);
        changes.extend(unwritten.into_iter().skip(written).cloned());
        Ok(changes)
    }

    /// Returns whether a change of this kind was recorded at any time.
    pub fn has_change(&self, kind: &str) -> Result<bool, StoreError> {
        let mut is_found = self.unwritten.changes.iter().any(|change| change.kind == kind);
        self.each_row("SELECT 1 FROM changes WHERE kind = ? LIMIT 1", [kind], |_| {
            is_found = true;
            Ok(())
        })?;
        Ok(is_found)
    }

    pub fn inventory(&self, name: &str) -> Result<Inventory, StoreError> {
        let mut stored = Inventory::new();
        self.each_row("SELECT items FROM inventories WHERE name = ?", [name], |row| {
            stored = serde_json::from_str(&row.get::<_, String>(0)?).unwrap_or_default();
            Ok(())
        })?;
        Ok(self.unwritten.inventories.get(name).map_or(stored, |newer| (**newer).clone()))
    }

    /// Returns, for each kind, the time up to which some changes were dropped for lack of room.
    pub fn dropped_changes(&self) -> Result<BTreeMap<String, i64>, StoreError> {
        let mut dropped = BTreeMap::new();
        self.each_row("SELECT kind, until_ms FROM dropped_changes", (), |row| {
            dropped.insert(row.get(0)?, row.get(1)?);
            Ok(())
        })?;
        dropped.extend(self.unwritten.dropped.clone());
        Ok(dropped)
    }
}
