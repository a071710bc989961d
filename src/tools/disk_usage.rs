use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::kit::{
    self, About, Column, Context, Listing, OtherSources, SharedReads, TableTool, Uses, column, costly, schema,
};
use crate::answer::{Failure, Gap, ToolError};
use crate::host::disk_usage::{self, Deleted, Entry, Holder, KINDS, Mapped, Usage};
use crate::host::{Host, process};
use crate::platform::sources;
use crate::query::{Order, Plan};
use crate::text::redact;

const LISTED: usize = 8;

/// What a walk found, or why its path is refused. If it found nothing, a gap says why.
type Walked = Result<Option<Arc<Usage>>, String>;

/// The walks in progress, by path and depth.
static WALKS: SharedReads<(PathBuf, usize), Walked> = SharedReads::new("disk_usage's walk");

pub struct DiskUsage;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// Absolute, usually a mount point. Default: /
    path: Option<String>,
    /// List only this many levels below path; all are still counted. Default: any
    depth: Option<usize>,
}

pub struct Request {
    path: PathBuf,
    depth: usize,
    /// `fetch` fills this in.
    usage: Option<Arc<Usage>>,
}

impl kit::Request for Request {
    type Arguments = Arguments;

    fn parse(arguments: Arguments, _: Timestamp) -> Result<Self, ToolError> {
        let path = disk_usage::normalised(arguments.path.as_deref().unwrap_or("/"));
        let path = path.map_err(|error| ToolError(error.to_string()))?;
        Ok(Self { path, depth: arguments.depth.unwrap_or(usize::MAX), usage: None })
    }
}

pub struct Row {
    usage: Arc<Usage>,
    index: usize,
}

#[derive(Default, Serialize, JsonSchema)]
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

impl<'a> Heading<'a> {
    fn of(usage: &'a Usage) -> Self {
        let deleted = usage.holders.as_ref().map(|holders| &holders.deleted);
        let mapped = usage.holders.as_ref().map(|holders| &holders.mapped).filter(|files| !files.is_empty());
        let skipped = Some(&usage.skipped).filter(|paths| !paths.is_empty());
        Self {
            complete: usage.is_complete,
            deleted_open: deleted.map(|files| &files[..files.len().min(LISTED)]),
            deleted_open_count: deleted.map(Vec::len),
            deleted_mapped: mapped.map(|files| &files[..files.len().min(LISTED)]),
            deleted_mapped_count: mapped.map(Vec::len),
            skipped: skipped.map(|paths| paths.iter().take(LISTED).map(|path| shown(path)).collect()),
        }
    }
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
        source: &sources::DIRECTORIES,
        example: r#"{"path": "/var/log", "limit": 10}"#,
    };
    const ORDER: &'static [Order] = &[Order::Descending("size_bytes")];
    const IDENTITY: &'static [&'static str] = &["path"];
    const OTHER_SOURCES: OtherSources = &[(
        &sources::PROCESS_DETAILS,
        &["deleted_open", "deleted_open_count", "deleted_mapped", "deleted_mapped_count"],
    )];
    type Request = Request;
    type Row = Row;

    fn columns() -> Vec<Column<Row>> {
        vec![
            column("path", "", |r: &Row| shown(&r.entry().path)).lean(),
            column("type", "", |r: &Row| r.entry().kind).one_of(&KINDS).lean(),
            column("size_bytes", "On disk, with all below it. Hard links count once.", |r: &Row| {
                r.entry().totals.size_bytes
            })
            .lean(),
            column("files", "The number of files in it, at any depth.", |r: &Row| r.entry().totals.files).lean(),
            column("writer_pid", "A process that has this file open for writing.", |r: &Row| Some(r.writer()?.pid))
                .source(&sources::PROCESS_DETAILS)
                .lean(),
            column("writer", "That process's name.", |r: &Row| r.writer()?.process.clone())
                .source(&sources::PROCESS_DETAILS)
                .cut_from(|r, host| process::uncut_name(host, r.writer()?.pid, r.writer()?.process.as_deref()?))
                .lean(),
            column(
                "deleted_open_bytes",
                "The total size of deleted but open files. Only the path's own row has it.",
                |r: &Row| {
                    let holders = r.usage.holders.as_ref().filter(|_| r.entry().depth == 0)?;
                    Some(holders.deleted.iter().map(|file| file.size_bytes).fold(0, u64::saturating_add))
                },
            )
            .source(&sources::PROCESS_DETAILS)
            .lean(),
            column("inodes", "Files and directories.", |r: &Row| r.entry().totals.inodes),
            column("apparent_bytes", "By length, holes included.", |r: &Row| r.entry().totals.apparent_bytes),
            column("modified_at", "The latest change to it or to anything below it.", |r: &Row| {
                r.entry().totals.modified_at()
            }),
            costly("user", "The owner.", |r: &Row, host| host.user_name(r.entry().uid)),
            column("depth", "Levels below the path.", |r: &Row| r.entry().depth),
        ]
    }

    async fn fetch(context: &Context<'_>, request: Request, _: Uses<'_>) -> Result<Request, Failure> {
        let (path, depth) = (request.path.clone(), request.depth);
        let walk = move |host: &Host| -> Walked {
            Ok(disk_usage::measure(host, &path, depth).map_err(|error| error.to_string())?.map(Arc::new))
        };
        let usage = WALKS.read(context, (request.path.clone(), depth), walk).await?.map_err(ToolError)?;
        Ok(Request { usage, ..request })
    }

    fn list(host: &Host, request: &Request, plan: &Plan) -> Result<Listing<Row>, ToolError> {
        let Some(usage) = &request.usage else { return Listing::with_head(Vec::new(), Heading::default()) };
        // A call that only counts rows, as an expectation does, needs the holders only if a condition names them.
        if plan.limit() != Some(0)
            || ["writer", "writer_pid", "deleted_open_bytes"].iter().any(|field| plan.uses(field))
        {
            usage.holder_gaps.iter().for_each(|gap| host.note(gap.clone()));
        }
        let rows = (0..usage.entries.len()).map(|index| Row { usage: usage.clone(), index }).collect();
        let heading = Heading::of(usage);
        let mut listing = Listing::with_head(rows, &heading)?;
        if !heading.complete {
            let why = "the walk is not complete, so sizes are lower bounds";
            listing.gaps_in_merge.push(Gap::truncated("complete sizes", why, "see that node's own result"));
        }
        if let Some(skipped) = heading.skipped {
            let what = format!("what is below the skipped {}", skipped.join(", "));
            let gap = Gap::truncated(what, "they are other filesystems or subvolumes", "pass one of them as path");
            listing.gaps_in_merge.push(gap.in_general("what is below some skipped mount points"));
        }
        Ok(listing)
    }

    fn head_schema() -> Value {
        schema::of::<Heading>()
    }

    /// This names a small directory, since `doctor` should not walk a whole disk.
    fn thorough_arguments() -> Value {
        json!({"path": "/etc", "fields": ["*"]})
    }
}
