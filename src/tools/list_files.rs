use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use fleetmind_actors::token::DigestKey;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::kit::{self, About, Column, Context, Listing, TableTool, Uses, column, costly};
use crate::answer::{Failure, Gap, ToolError};
use crate::host::access::{Denial, Inode};
use crate::host::file_listing::packages::Records;
use crate::host::file_listing::{self, Entry, MAX_DEPTH, Selection, TYPES, contents, type_name};
use crate::host::{Host, disk_usage};
use crate::platform::sources;
use crate::query::{Order, Plan};
use crate::text::redact;

pub struct ListFiles;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    path: String,
    depth: Option<usize>,
    as_user: Option<String>,
}

pub struct Request {
    path: PathBuf,
    depth: usize,
    as_user: Option<String>,
    /// `fetch` fills this in.
    digest_key: Option<DigestKey>,
}

impl kit::Request for Request {
    type Arguments = Arguments;

    fn parse(Arguments { path, depth, as_user }: Arguments, _: Timestamp) -> Result<Self, ToolError> {
        let path = disk_usage::normalised(&path).map_err(|error| ToolError(error.to_string()))?;
        let depth = depth.unwrap_or(1);
        if depth > MAX_DEPTH {
            return Err(ToolError(format!("depth is at most {MAX_DEPTH}; for what is deeper, pass a deeper path")));
        }
        Ok(Self { path, depth, as_user, digest_key: None })
    }
}

/// What all the rows of a call share.
struct Shared {
    records: Records,
    digest_key: Option<DigestKey>,
}

/// A query may ask for a cell more than once, and a file is read only the first time.
pub struct Row {
    entry: Entry,
    shared: Rc<Shared>,
    differs: OnceCell<Option<bool>>,
    digest: OnceCell<Option<String>>,
    is_readable: OnceCell<Option<bool>>,
    line_ends: OnceCell<Option<&'static str>>,
}

impl Row {
    fn denial(&self) -> Option<&Denial> {
        self.entry.access.as_ref()?.denial.as_ref()
    }
}

fn shown(path: &Path) -> String {
    redact::text(&path.to_string_lossy()).into_owned()
}

impl TableTool for ListFiles {
    const ABOUT: &'static About = &About {
        name: "list_files",
        title: "Files and their permissions",
        description: "Like ls -l. With as_user: why that user cannot open a path.",
        source: &sources::FILE_METADATA,
        example: r#"{"path": "/var/log", "as_user": "nobody"}"#,
    };
    const ORDER: &'static [Order] = &[Order::Ascending("path")];
    const IDENTITY: &'static [&'static str] = &["path"];
    type Request = Request;
    type Row = Row;

    fn columns() -> Vec<Column<Row>> {
        vec![
            column("path", "A link that is asked for is followed by what it leads to.", |r: &Row| shown(&r.entry.path))
                .lean(),
            column("type", "", |r: &Row| type_name(&r.entry.inode)).one_of(&TYPES).lean(),
            column("size_bytes", "The length of a regular file.", |r: &Row| size_bytes(&r.entry.inode)).lean(),
            column("mode", "In octal, such as 0644.", |r: &Row| format!("{:04o}", r.entry.inode.mode)).lean(),
            costly("owner", "", |r: &Row, host| host.user_name(r.entry.inode.uid)).lean(),
            column("group", "", |r: &Row| r.entry.group.to_string()).lean(),
            column("link_target", "As written.", |r: &Row| r.entry.link_target.as_deref().map(shown)).lean(),
            column("modified_at", "", |r: &Row| r.entry.inode.modified_at).lean(),
            column(
                "access",
                "What as_user may do, such as r-x. For a directory, w is to create a file. A link has its target's.",
                |r: &Row| r.entry.access.as_ref().map(|access| access.letters()),
            )
            .lean(),
            column("denied_at", "The directory or link on the way that stops as_user, or else the file.", |r: &Row| {
                r.denial().map(|denial| shown(&denial.at))
            })
            .lean(),
            column("denied_because", "", |r: &Row| r.denial().map(|denial| redact::text(&denial.because).into_owned()))
                .lean(),
            column("changed_at", "The latest change to its content, mode, owner or name.", |r: &Row| {
                r.entry.inode.changed_at
            }),
            column("acl", "The entries that the mode does not show.", |r: &Row| r.entry.acl.clone()),
            column("package", "Absent for a directory that several packages share.", |r: &Row| {
                r.shared.records.package(&r.entry).map(str::to_owned)
            })
            .source(&sources::PACKAGES),
            costly(
                "differs_from_package",
                "Its content is not what the package shipped. Absent if the package recorded no digest.",
                |r: &Row, host| *r.differs.get_or_init(|| r.shared.records.differs(host, &r.entry)),
            )
            .source(&sources::FILES),
            costly(
                "digest",
                "A key's id, a colon, and an HMAC of the path and the content of a readable file. Compare only those \
                    with the same id.",
                |r: &Row, host| {
                    r.digest.get_or_init(|| contents::digest(host, &r.entry, r.shared.digest_key.as_ref()?)).clone()
                },
            )
            .source(&sources::FILES),
            costly("readable", "read_file or read_log gives its content.", |r: &Row, host| {
                *r.is_readable.get_or_init(|| contents::is_readable(host, &r.entry))
            })
            .source(&sources::FILES),
            costly("line_ends", "In the first MiB of a readable file.", |r: &Row, host| {
                *r.line_ends.get_or_init(|| contents::line_ends(host, &r.entry))
            })
            .one_of(&contents::LINE_ENDS)
            .source(&sources::FILES),
        ]
    }

    async fn fetch(context: &Context<'_>, request: Request, _: Uses<'_>) -> Result<Request, Failure> {
        Ok(Request { digest_key: context.fleet.digest_key().await?, ..request })
    }

    fn list(host: &Host, request: &Request, plan: &Plan) -> Result<Listing<Row>, ToolError> {
        // The conditions see the redacted path, as they do later.
        let admits = |path: &Path, inode: &Inode| {
            type_name(inode).is_none_or(|name| plan.admits("type", name))
                && size_bytes(inode).is_none_or(|size| plan.admits("size_bytes", size))
                && inode.modified_at.is_none_or(|time| plan.admits("modified_at", time.to_string()))
                && plan.admits("path", shown(path))
        };
        let selection = Selection {
            path: &request.path,
            depth: request.depth,
            as_user: request.as_user.as_deref(),
            wants_acls: plan.uses("acl"),
            admits: &admits,
        };
        let entries = file_listing::list(host, &selection).map_err(ToolError)?;
        if plan.uses("digest") && request.digest_key.is_none() {
            let why = "its key comes from a node's token, and this process is no node";
            host.note(Gap::absent("digest", why, "ask a node with `fleetmind call --url` or `fleetmind mcp --url`"));
        }
        let wants_records = plan.uses("package") || plan.uses("differs_from_package");
        let records = if wants_records { Records::of(host, &entries) } else { Records::default() };
        let shared = Rc::new(Shared { records, digest_key: request.digest_key.clone() });
        let row = |entry| {
            let (differs, digest, is_readable, line_ends) = Default::default();
            Row { entry, shared: shared.clone(), differs, digest, is_readable, line_ends }
        };
        Ok(entries.into_iter().map(row).collect::<Vec<_>>().into())
    }

    /// This names a file that every host has.
    fn thorough_arguments() -> Value {
        json!({"path": "/etc/passwd", "as_user": "0", "fields": ["*"]})
    }
}

fn size_bytes(inode: &Inode) -> Option<u64> {
    inode.is_file().then_some(inode.size_bytes)
}
