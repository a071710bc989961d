use std::path::Path;
use std::rc::Rc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::kit::{About, Column, TableTool, ToolError, column, costly, schema};
use crate::host::disk_usage::{self, Deleted, Entry, Holder, KINDS, Mapped, Usage};
use crate::host::{Host, process};
use crate::query::{Order, Plan};
use crate::text::redact;

const LISTED: usize = 8;

pub struct DiskUsage;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// Absolute, usually a mount point. Default: /
    path: Option<String>,
    /// List only this many levels below path; all are still counted. Default: any
    depth: Option<usize>,
}

pub struct Row {
    usage: Rc<Usage>,
    index: usize,
}

#[derive(Serialize, JsonSchema)]
struct Heading<'a> {
    /// False if time ran out or a directory could not be read. Sizes are then lower bounds.
    complete: bool,
    /// The 8 largest files, anywhere on this filesystem, that were deleted but are still open. No row counts them.
    deleted_open: Option<&'a [Deleted]>,
    deleted_open_count: Option<usize>,
    /// If there are any, the 8 largest deleted files that only a mapping into memory holds.
    deleted_mapped: Option<&'a [Mapped]>,
    deleted_mapped_count: Option<usize>,
    /// The first 8 mount points and subvolumes below the path, which were not entered.
    skipped: Option<Vec<String>>,
}

impl Row {
    fn entry(&self) -> &Entry {
        &self.usage.entries[self.index]
    }

    fn writer(&self) -> Option<&Holder> {
        self.usage.holders.as_ref()?.writers.get(&self.entry().inode)
    }
}

fn shown(path: &Path) -> String {
    redact::text(&path.to_string_lossy()).into_owned()
}

impl TableTool for DiskUsage {
    const ABOUT: &'static About = &About {
        name: "disk_usage",
        title: "What fills a filesystem",
        description: "The largest directories and files under a path, on its filesystem alone, as du -x counts; and \
            deleted_open, the deleted files that processes still hold. Use it when a disk is full; when it is out of \
            inodes, sort by -inodes. Names and sizes only. Check complete.",
        reads: "directories under the path, /proc/PID/{fd,maps}",
        example: r#"{"path": "/var/log", "limit": 10}"#,
    };
    const ORDER: &'static [Order] = &[Order::Descending("size_bytes")];
    const IDENTITY: &'static [&'static str] = &["path"];
    type Arguments = Arguments;
    type Row = Row;

    fn columns() -> Vec<Column<Row>> {
        vec![
            column("path", "", |r: &Row| shown(&r.entry().path)).lean(),
            column("type", "", |r: &Row| r.entry().kind).one_of(&KINDS).lean(),
            column("size_bytes", "On disk, with all below it. Hard links count once.", |r: &Row| {
                r.entry().totals.size_bytes
            })
            .lean(),
            column("files", "At or below it, directories aside.", |r: &Row| r.entry().totals.files).lean(),
            column("writer_pid", "A process that has this file open for writing.", |r: &Row| Some(r.writer()?.pid))
                .lean(),
            column("writer", "That process's name.", |r: &Row| r.writer()?.process.clone())
                .cut_from(|r, host| process::uncut_name(host, r.writer()?.pid, r.writer()?.process.as_deref()?))
                .lean(),
            column("deleted_open_bytes", "In the row of the path itself: all that deleted_open holds.", |r: &Row| {
                let holders = r.usage.holders.as_ref().filter(|_| r.entry().depth == 0)?;
                Some(holders.deleted.iter().map(|file| file.size_bytes).fold(0, u64::saturating_add))
            })
            .lean(),
            column("inodes", "Files and directories.", |r: &Row| r.entry().totals.inodes),
            column("apparent_bytes", "By length, holes included.", |r: &Row| r.entry().totals.apparent_bytes),
            column("modified_at", "The latest at or below it.", |r: &Row| r.entry().totals.modified_at()),
            costly("user", "The owner.", |r: &Row, host| host.user_name(r.entry().uid)),
            column("depth", "Levels below the path.", |r: &Row| r.entry().depth),
        ]
    }

    fn rows(host: &Host, Arguments { path, depth }: Arguments, _: &Plan) -> Result<Vec<Row>, ToolError> {
        let measured = disk_usage::normalised(path.as_deref().unwrap_or("/"))
            .and_then(|path| disk_usage::measure(host, &path, depth.unwrap_or(usize::MAX)));
        let Some(usage) = measured.map_err(|refusal| ToolError(refusal.to_string()))? else { return Ok(Vec::new()) };
        let usage = Rc::new(usage);
        Ok((0..usage.entries.len()).map(|index| Row { usage: usage.clone(), index }).collect())
    }

    fn heading_schema() -> Value {
        schema::of::<Heading>()
    }

    fn heading(rows: &[Row]) -> Value {
        let usage = rows.first().map(|row| &*row.usage);
        let holders = usage.and_then(|usage| usage.holders.as_ref());
        let deleted = holders.map(|holders| &holders.deleted);
        let mapped = holders.map(|holders| &holders.mapped).filter(|files| !files.is_empty());
        let skipped = usage.map(|usage| &usage.skipped).filter(|paths| !paths.is_empty());
        json!(Heading {
            complete: usage.is_some_and(|usage| usage.is_complete),
            deleted_open: deleted.map(|files| &files[..files.len().min(LISTED)]),
            deleted_open_count: deleted.map(Vec::len),
            deleted_mapped: mapped.map(|files| &files[..files.len().min(LISTED)]),
            deleted_mapped_count: mapped.map(Vec::len),
            skipped: skipped.map(|paths| paths.iter().take(LISTED).map(|path| shown(path)).collect()),
        })
    }

    /// `doctor` should not walk a whole disk.
    fn thorough_arguments() -> Value {
        json!({"path": "/etc", "fields": ["*"]})
    }
}
