//! A host whose services have a canary in each secret setting.

use std::collections::BTreeMap;
use std::fs;

use crate::support::*;

/// Every canary holds this, so one search finds any of them. It is hexadecimal, and can be read as a word.
pub const MARK: &str = "facade";

/// Canaries as people choose them, and as programs make them.
pub const WORD: &str = "facades";
pub const LONGER_WORD: &str = "stonefacades";
pub const WEAK: &str = "Myfacade2024";
pub const GENERATED: &str = "Zk3vQ9xT2facade7LpR5nYc8HdF";
pub const HEXADECIMAL: &str = "9f86d081884cfacade2feaa0c55ad015";

/// A site's own files, which reach a caller by other ways than a service's config does.
const OTHER_FILES: [(&str, &str); 3] = [
    (
        "/etc/cron.d/backup",
        "PGPASSWORD=¶\n1 2 * * * root mysqldump -u root -p§ main\n2 2 * * * root curl -u app:§ https://example.org\n\
         61 2 * * * root TOKEN=§ report\n#3 2 * * * root redis-cli -a § save\n",
    ),
    (
        "/etc/systemd/system/shop.service",
        "[Service]\nEnvironmentFile=/etc/shop/shop.env\nEnvironment=\"DB_PASSWORD=¶\"\n",
    ),
    ("/etc/shop/shop.env", "DB_HOST=db\nDATABASE_URL=postgres://shop:§@db/main\nSTRIPE=§\n# ¶\n"),
];

/// The text of each file, by its path. `§` marks a secret, and `¶` one that may hold blanks.
pub fn samples() -> BTreeMap<String, String> {
    let batches = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/integration/tests/canaries/samples")).unwrap();
    let mut samples = BTreeMap::new();
    for batch in batches {
        let batch = format!("\n{}", fs::read_to_string(batch.unwrap().path()).unwrap());
        for sample in batch.split("\n== ").skip(1) {
            let (heading, text) = sample.split_once('\n').unwrap();
            let (_package, path) = heading.split_once(' ').unwrap();
            assert!(
                samples.insert(path.to_owned(), format!("{}\n", text.trim_end())).is_none(),
                "{path} is there twice"
            );
        }
    }
    samples
}

pub struct Planted {
    pub tree: Tree,
    /// The samples, each after what its file held before.
    pub files: BTreeMap<String, String>,
}

impl Planted {
    /// Adds the samples to the files that the tree has, and makes all of them world-readable.
    pub fn on(tree: Tree) -> Self {
        let mut files = samples();
        for (path, sample) in &mut files {
            let default = fs::read(tree.path(&path[1..])).unwrap_or_default();
            sample.insert_str(0, &(String::from_utf8_lossy(&default).replace(['§', '¶'], "") + "\n"));
        }
        files.extend(OTHER_FILES.map(|(path, text)| (path.to_owned(), text.to_owned())));
        let tree = tree
            .file("usr/sbin/cron", "")
            .file("etc/passwd", "root:x:0:0::/:/bin/sh\n")
            .file("etc/group", "root:x:0:\n")
            .file("proc/loadavg", "0.50 0.40 0.30 1/120 99\n")
            .file("proc/uptime", "5000.00 9000.00\n")
            .files("proc/sys/kernel", "osrelease=6.1.0-1|random/boot_id=first")
            .dir("state");
        let planted = Self { tree, files };
        planted.plant(WORD, "");
        sh(&format!("chmod -R a+rX {}/etc", planted.tree.root()));
        planted
    }

    /// Writes each file with this canary, and with `ending` after it. No file is ever seen half written.
    pub fn plant(&self, canary: &str, ending: &str) {
        for (path, text) in &self.files {
            let text = text.replace('§', canary).replace('¶', &format!("{canary} {canary}"));
            fs::write(self.tree.path("new"), text + ending).unwrap();
            fs::rename(self.tree.path("new"), self.tree.path(&path[1..])).unwrap();
        }
    }
}
