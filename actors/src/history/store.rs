//! Writing the store. Each batch opens it anew, so a file that was deleted or replaced meanwhile does no harm.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};

use super::backlog::Batch;
use super::frame::Reading;
use super::schema::{self, Tier};
use super::{Backlog, Inventory, Sample, StoreError, Value, retention};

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
        if !self.path.exists() {
            return Ok(StoredState::default());
        }
        let db = self.open()?;
        if !schema::is_present(&db)? {
            return Ok(StoredState::default());
        }
        let last = "SELECT until_ms FROM samples ORDER BY odometer DESC LIMIT 1";
        let mut stored = StoredState {
            last_sample_at: db.query_row(last, [], |row| row.get(0)).optional()?,
            ..StoredState::default()
        };
        let mut select = db.prepare("SELECT name, items FROM inventories")?;
        for row in select.query_map([], |row| Ok((row.get(0)?, row.get::<_, String>(1)?)))? {
            let (name, items) = row?;
            stored.inventories.extend(serde_json::from_str(&items).map(|items| (name, Arc::new(items))));
        }
        Ok(stored)
    }

    /// Writes all of the backlog or none of it.
    pub(super) fn flush(&mut self, backlog: &Backlog) {
        self.is_checked &= !backlog.take_check_request();
        let batch = backlog.batch();
        let outcome = match self.write(&batch) {
            Err(StoreError::Corrupt(why)) => self.set_aside(&why).and_then(|()| self.write(&batch)),
            outcome => outcome,
        };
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
        match OpenOptions::new().write(true).create_new(true).mode(0o600).open(&self.path) {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => return Err(error.into()),
            _ => {}
        }
        let mut db = self.open()?;
        if !schema::is_present(&db)? {
            self.inventories.clear();
            schema::create(&db)?;
        } else if !self.is_checked {
            retention::check(&db)?;
        }
        self.is_checked = true;
        let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let odometer = insert_samples(&transaction, batch)?;
        insert_changes(&transaction, batch, odometer)?;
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
        let disk = rustix::fs::statvfs(self.path.parent().unwrap_or(&self.path)).map_err(std::io::Error::from)?;
        let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
        let reserve = (bytes(disk.f_blocks) / 20).min(256 << 20);
        if bytes(disk.f_bavail) < reserve { Err(StoreError::DiskFull) } else { Ok(()) }
    }

    fn set_aside(&self, why: &str) -> Result<(), StoreError> {
        let with = |path: &PathBuf, suffix: &str| {
            let mut name = path.clone().into_os_string();
            name.push(suffix);
            PathBuf::from(name)
        };
        let aside = with(&self.path, &format!(".corrupt-{}", Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ")));
        fs::rename(&self.path, &aside)?;
        // There is usually no journal, so a failure is ignored.
        let _ = fs::rename(with(&self.path, "-journal"), with(&aside, "-journal"));
        tracing::warn!(path = %aside.display(), why, "the history was corrupt, and has been set aside");
        Ok(())
    }
}

/// Returns the odometer's value after the last sample.
fn insert_samples(db: &Connection, batch: &Batch) -> Result<i64, StoreError> {
    let mut odometer = schema::odometer_bound(db, Tier::Samples, "max")?.unwrap_or(0);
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
        let super::Change { time, not_before, kind, subject, before, after } = &**change;
        let mut insert = db.prepare_cached("INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)")?;
        insert.execute(params![odometer, time, not_before, kind, subject, before, after])?;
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
