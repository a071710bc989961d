//! Writing the store. Each batch opens it anew, so a file that was deleted or replaced meanwhile does no harm.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, OpenOptions};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};

use super::backlog::Batch;
use super::frame::Reading;
use super::schema;
use super::{Backlog, Inventory, Sample, StoreError, Value, retention, salvage, versions};

/// How long a write waits for the lock. No reader holds it that long.
const LOCK_WAIT: Duration = Duration::from_secs(2);

pub struct Store {
    path: PathBuf,
    max_bytes: u64,
    is_checked: bool,
    /// The inventories that the file holds, so that unchanged ones are not written again.
    inventories: BTreeMap<String, Arc<Inventory>>,
}

/// The state from which recording resumes.
#[derive(Default)]
pub struct StoredState {
    pub last_sample_at: Option<i64>,
    pub inventories: BTreeMap<String, Arc<Inventory>>,
}

impl Store {
    pub fn new(path: PathBuf, max_bytes: u64) -> Self {
        Self { path, max_bytes, is_checked: false, inventories: BTreeMap::new() }
    }

    #[cfg(test)]
    pub(super) fn append(&mut self, samples: impl IntoIterator<Item = Sample>) -> Result<(), StoreError> {
        self.write(&Batch { samples: samples.into_iter().map(Arc::new).collect(), ..Batch::default() })
    }

    /// Reads what the last run stored. Opening the file also rolls back a write that was cut short.
    pub(super) fn load_state(&mut self) -> Result<StoredState, StoreError> {
        match self.read_state() {
            Err(StoreError::Corrupt(why)) => self.repair(&why).and_then(|()| self.read_state()),
            outcome => outcome,
        }
    }

    fn read_state(&self) -> Result<StoredState, StoreError> {
        if !self.path.exists() {
            return Ok(StoredState::default());
        }
        let db = self.open()?;
        if !schema::is_present(&db)? {
            return Ok(StoredState::default());
        }
        let last = "SELECT until_ms FROM samples ORDER BY odometer DESC LIMIT 1";
        let mut stored = StoredState {
            last_sample_at: db.query_row(last, [], |row| Ok(row.get(0).ok())).optional()?.flatten(),
            ..StoredState::default()
        };
        let mut select = db.prepare("SELECT name, items FROM inventories")?;
        for row in select.query_map([], |row| Ok((row.get(0)?, row.get::<_, String>(1)?)))? {
            // An inventory that is damaged is taken anew.
            let Ok((name, items)) = row else { continue };
            stored.inventories.extend(serde_json::from_str(&items).map(|items| (name, Arc::new(items))));
        }
        Ok(stored)
    }

    /// Writes all of the backlog or none of it.
    pub(super) fn flush(&mut self, backlog: &Backlog) {
        self.is_checked &= !backlog.take_check_request();
        let batch = backlog.batch();
        let mut outcome = self.write(&batch);
        if let Some(why) = self.damage(&outcome) {
            outcome = self.repair(&why).and_then(|()| self.write(&batch));
            // What was saved is still in the file that was set aside. Repairing again and again would fill the disk.
            if matches!(outcome, Err(StoreError::Corrupt(_) | StoreError::DamagedRow)) {
                outcome = fs::remove_file(&self.path).map_err(StoreError::from).and_then(|()| self.write(&batch));
            }
        }
        let path = self.path.display();
        match (backlog.finish_write(&batch, outcome.clone()), outcome) {
            (Some(_), Ok(())) => tracing::info!(%path, "history is being written again"),
            (before, Err(why)) if before.as_ref() != Some(&why) => {
                tracing::warn!(%path, %why, "history is not being written");
            }
            _ => {}
        }
    }

    fn open(&self) -> Result<Connection, StoreError> {
        let db = Connection::open(&self.path)?;
        db.busy_timeout(LOCK_WAIT)?;
        schema::is_present(&db)?;
        schema::limit_memory(&db)?;
        Ok(db)
    }

    fn write(&mut self, batch: &Batch) -> Result<(), StoreError> {
        self.check_free_space()?;
        // The file is created here, because SQLite would make it readable by everyone. An existing file is not opened,
        // because closing any descriptor of it would drop this process's locks.
        match create_private(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(StoreError::NoDirectory),
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
            _ => {}
        }
        let mut db = self.open()?;
        if !schema::is_present(&db)? {
            self.inventories.clear();
            schema::create(&db)?;
        } else if !self.is_checked {
            schema::check(&db)?;
        }
        self.is_checked = true;
        let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        schema::add_tables(&transaction)?;
        let odometer = insert_samples(&transaction, batch)?;
        insert_changes(&transaction, batch, odometer)?;
        batch.versions.iter().try_for_each(|version| versions::insert(&transaction, version, odometer))?;
        for (name, items) in &batch.inventories {
            if self.inventories.get(name).is_none_or(|held| !Arc::ptr_eq(held, items)) {
                let items = serde_json::to_string(&**items).map_err(std::io::Error::from)?;
                transaction.execute("REPLACE INTO inventories VALUES (?, ?)", [name, &items])?;
            }
        }
        retention::apply(&transaction, odometer, self.max_bytes)?;
        transaction.commit()?;
        self.inventories.clone_from(&batch.inventories);
        Ok(())
    }

    /// Refuses to write to a nearly full disk, so that the remaining space is left to the host's own work.
    fn check_free_space(&self) -> Result<(), StoreError> {
        // On a disk that was full from the start, the store's directory could not be made.
        let nearest = self.path.ancestors().skip(1).find(|directory| directory.exists()).unwrap_or(Path::new("."));
        let disk = rustix::fs::statvfs(nearest).map_err(std::io::Error::from)?;
        let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
        let reserve = (bytes(disk.f_blocks) / 20).min(256 << 20);
        if bytes(disk.f_bavail) < reserve { Err(StoreError::DiskFull) } else { Ok(()) }
    }

    /// Why the store needs repair, if that is why a write failed.
    fn damage(&self, outcome: &Result<(), StoreError>) -> Option<String> {
        match outcome {
            Err(StoreError::Corrupt(why)) => Some(why.clone()),
            Err(StoreError::DamagedRow) => Some("a row cannot be decoded".to_owned()),
            // SQLite takes a file with such a header for one that it may not write, or cannot open.
            Err(StoreError::Other(_)) if salvage::has_odd_header(&self.path) => {
                Some("its header is damaged".to_owned())
            }
            _ => None,
        }
    }

    /// Copies what can be read into a new store, and sets the damaged one aside as it is.
    fn repair(&mut self, why: &str) -> Result<(), StoreError> {
        self.check_free_space()?;
        let (repaired, scratch) = (with_suffix(&self.path, ".repaired"), with_suffix(&self.path, ".scratch"));
        let aside = with_suffix(&self.path, &format!(".corrupt-{}", Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ")));
        // These are left by a repair that was cut short, and are usually not there.
        let clear = || {
            for file in [&repaired, &with_suffix(&repaired, "-journal"), &scratch] {
                let _ = fs::remove_file(file);
            }
        };
        clear();
        let outcome = salvage::copy_rows(&self.path, &repaired, &scratch).and_then(|rows_kept| {
            fs::rename(&self.path, &aside)?;
            // There is usually no journal, so a failure is ignored.
            let _ = fs::rename(with_suffix(&self.path, "-journal"), with_suffix(&aside, "-journal"));
            fs::rename(&repaired, &self.path)?;
            Ok(rows_kept)
        });
        clear();
        // The damaged store is still in its place, so this must not pass for damage to a repaired one.
        let rows_kept = outcome.map_err(|error| match error {
            StoreError::Corrupt(_) | StoreError::DamagedRow => StoreError::Other(format!("its repair failed: {error}")),
            error => error,
        })?;
        self.inventories.clear();
        let path = aside.display();
        tracing::warn!(%path, why, rows_kept, "the history was corrupt; what could be read is kept, and the file has been set aside");
        Ok(())
    }
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub(super) fn create_private(path: &Path) -> std::io::Result<fs::File> {
    OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)
}

/// Returns the odometer's value after the last sample.
fn insert_samples(db: &Connection, batch: &Batch) -> Result<i64, StoreError> {
    let mut odometer = retention::resume(db)?;
    let length = |sample: &Sample| sample.span.length().max(1);
    let end = batch.samples.iter().fold(odometer, |sum, sample| sum.saturating_add(length(sample)));
    let mut names = Names { db, in_samples: retention::name_expiry(end), ids: HashMap::new() };
    let mut insert = db.prepare("INSERT INTO samples VALUES (?, ?, ?, ?, ?)")?;
    for sample in &batch.samples {
        odometer = odometer.saturating_add(length(sample));
        let (steady, top) = (names.encode(&sample.values.steady)?, names.encode(&sample.values.top)?);
        insert.execute(params![odometer, sample.span.since, sample.span.until, steady, top])?;
    }
    Ok(odometer)
}

fn insert_changes(db: &Connection, batch: &Batch, odometer: i64) -> Result<(), StoreError> {
    for change in &batch.changes {
        let super::Change { time, not_before, kind, subject, before, after, by } = &**change;
        let mut insert = db.prepare_cached("INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)")?;
        insert.execute(params![odometer, time, not_before, kind, subject, before, after])?;
        if let Some(by) = by {
            let mut insert = db.prepare_cached("REPLACE INTO change_authors VALUES (last_insert_rowid(), ?, ?)")?;
            insert.execute(params![time, by])?;
        }
    }
    for (kind, until) in &batch.dropped {
        retention::note_dropped(db, kind, *until)?;
    }
    Ok(())
}

struct Names<'a> {
    db: &'a Connection,
    in_samples: i64,
    ids: HashMap<(&'a str, &'a str), u32>,
}

impl<'a> Names<'a> {
    fn encode(&mut self, values: &'a [Value]) -> Result<Vec<u8>, StoreError> {
        let reading = |Value { metric, subject, value }: &'a Value| {
            Ok(((self.id(metric, "")?, self.id(&subject.name, &subject.details)?), *value))
        };
        Ok(postcard::to_allocvec(&values.iter().map(reading).collect::<Result<Vec<Reading>, StoreError>>()?)?)
    }

    fn id(&mut self, name: &'a str, details: &'a str) -> Result<u32, StoreError> {
        if let Some(id) = self.ids.get(&(name, details)) {
            return Ok(*id);
        }
        let mut select = self.db.prepare_cached("SELECT id, in_samples FROM names WHERE name = ? AND details = ?")?;
        let found = select.query_row([name, details], |row| Ok((row.get(0)?, row.get::<_, i64>(1)?))).optional()?;
        let id = match found {
            Some((id, in_samples)) if in_samples >= self.in_samples => id,
            Some((id, _)) => {
                let mut renew = self.db.prepare_cached("UPDATE names SET in_samples = ? WHERE id = ?")?;
                renew.execute(params![self.in_samples, id]).map(|_| id)?
            }
            None => {
                let insert = "INSERT INTO names (name, details, in_samples) VALUES (?, ?, ?) RETURNING id";
                self.db.prepare_cached(insert)?.query_row(params![name, details, self.in_samples], |row| row.get(0))?
            }
        };
        self.ids.insert((name, details), id);
        Ok(id)
    }
}
