//! A node's standing orders, in `orders.json` beside its identity.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use fleetmind_actors::orders::{OrderStore, SignedOrder};
use serde::{Deserialize, Serialize};

use crate::text;

const FORMAT: u32 = 1;
const FILE: &str = "orders.json";
const DAMAGED_FILE: &str = "orders.json.damaged";

#[derive(Serialize, Deserialize)]
struct Contents<Orders> {
    format: u32,
    orders: Orders,
}

pub(super) struct OrderFile {
    /// The node's directory, or why nothing may be written there.
    directory: Result<PathBuf, String>,
}

/// The file, and what was in it when the node started.
pub(super) struct StoredOrders {
    pub file: OrderFile,
    pub orders: Vec<SignedOrder>,
    /// Why the file's orders are not among these.
    pub warning: Option<String>,
}

impl StoredOrders {
    pub fn nowhere(why: String) -> Self {
        Self { file: OrderFile { directory: Err(why) }, orders: Vec::new(), warning: None }
    }

    /// A file that cannot be read, or is from a newer version, is never overwritten.
    pub fn read(directory: PathBuf) -> Self {
        let (orders, warning) = match read(&directory.join(FILE)) {
            Ok(Some(orders)) => (orders, None),
            Ok(None) => {
                // An error is ignored, since this copy only helps someone who investigates the damage.
                let _ = fs::rename(directory.join(FILE), directory.join(DAMAGED_FILE));
                (Vec::new(), Some(format!("{} was damaged", directory.join(FILE).display())))
            }
            Err(why) => return Self { warning: Some(why.clone()), ..Self::nowhere(why) },
        };
        Self { file: OrderFile { directory: Ok(directory) }, orders, warning }
    }
}

/// Returns `None` if the file is damaged.
fn read(file: &Path) -> Result<Option<Vec<SignedOrder>>, String> {
    #[derive(Deserialize)]
    struct Head {
        format: u32,
    }
    let bytes = match fs::read(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Some(Vec::new())),
        bytes => bytes.map_err(|error| format!("cannot read {}: {error}", file.display()))?,
    };
    let json = text::decode(&bytes);
    if serde_json::from_str(&json).is_ok_and(|head: Head| head.format > FORMAT) {
        return Err(format!("{} is from a newer version", file.display()));
    }
    Ok(serde_json::from_str(&json).ok().map(|contents: Contents<_>| contents.orders))
}

impl OrderStore for OrderFile {
    fn save(&self, orders: &[SignedOrder]) -> io::Result<()> {
        let directory = self.directory.as_ref().map_err(|why| io::Error::other(why.clone()))?;
        let mut new = tempfile::NamedTempFile::new_in(directory)?;
        new.write_all(&serde_json::to_vec(&Contents { format: FORMAT, orders })?)?;
        new.as_file().sync_data()?;
        new.persist(directory.join(FILE)).map_err(|failure| failure.error)?;
        // A silence is often given just before a reboot, so the new name must be on the disk too.
        File::open(directory)?.sync_all()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_file_is_set_aside_and_a_newer_one_is_left_alone() {
        let directory = tempfile::tempdir().unwrap();
        let (file, aside) = (directory.path().join(FILE), directory.path().join(DAMAGED_FILE));
        let open = |text: &str| {
            fs::write(&file, text).unwrap();
            StoredOrders::read(directory.path().to_owned())
        };
        let edited = open("\u{feff}{\"format\": 1,\r\n\"orders\": [{\"order\": \"{}\", \"signatures\": {}}]}\r\n");
        assert_eq!((edited.orders.len(), edited.warning), (1, None));

        let damaged = open(r#"{"format":1,"ord"#);
        assert!(damaged.warning.unwrap().contains("damaged") && aside.exists());
        damaged.file.save(&edited.orders).unwrap();
        assert_eq!(StoredOrders::read(directory.path().to_owned()).orders, edited.orders);

        let newer = open(r#"{"format":2}"#);
        assert!(newer.file.save(&[]).unwrap_err().to_string().contains("newer version"));
        assert_eq!(fs::read_to_string(&file).unwrap(), r#"{"format":2}"#);
    }
}
