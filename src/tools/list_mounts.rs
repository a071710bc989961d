use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;

use super::kit::{self, About, Column, Listing, TableTool, column, costly};
use crate::answer::ToolError;
use crate::host::Host;
use crate::host::mount::{self, Mount};
use crate::platform::sources;
use crate::query::{Order, Plan, Pooled};
use crate::text::redact;

pub struct ListMounts;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// Include pseudo filesystems such as proc and cgroup.
    #[serde(default)]
    all: bool,
}

impl kit::Request for Arguments {
    type Arguments = Self;

    fn parse(arguments: Self, _: Timestamp) -> Result<Self, ToolError> {
        Ok(arguments)
    }
}

impl TableTool for ListMounts {
    const ABOUT: &'static About = &About {
        name: "list_mounts",
        title: "Mounted filesystems",
        description: "Mounted filesystems, unresponsive and fullest first. Use it when a disk may be full, out of \
            inodes, read-only or hung.",
        source: &sources::MOUNTS,
        example: r#"{"where": ["used_percent >= 80", "image = false"]}"#,
    };
    const ORDER: &'static [Order] = &[
        Order::Descending("unresponsive"),
        Order::Ascending("image"),
        Order::Ascending("duplicate"),
        Order::Descending("used_percent"),
        Order::Descending("used_bytes"),
    ];
    const IDENTITY: &'static [&'static str] = &["mount_point", "mount_id"];
    type Request = Arguments;
    type Row = Mount;

    fn columns() -> Vec<Column<Mount>> {
        let filesystem = |m: &Mount| m.backing_device.clone();
        let free_bytes =
            |m: &Mount, host: &Host| Some(Pooled { pool: m.zfs_pool.clone()?, amount: m.usage(host)?.available_bytes });
        let free_inodes =
            |m: &Mount, host: &Host| Some(Pooled { pool: m.zfs_pool.clone()?, amount: m.usage(host)?.free_inodes? });
        vec![
            column("mount_point", "", |m: &Mount| redact::text(&m.entry.path.to_string_lossy()).into_owned()).lean(),
            column("source", "", |m: &Mount| m.entry.source()).lean(),
            column("fstype", "", |m: &Mount| m.entry.fstype.clone()).lean(),
            column("read_only", "The mount or its whole filesystem is read-only.", |m: &Mount| m.entry.is_read_only()).lean(),
            costly(
                "size_bytes",
                "A sum of any size counts a filesystem once, however often it is mounted, and a ZFS pool's free space once.",
                |m: &Mount, host| Some(m.usage(host)?.size_bytes),
            )
            .once_for_each(filesystem)
            .partly_pooled(free_bytes)
            .lean(),
            costly("used_bytes", "", |m: &Mount, host| Some(m.usage(host)?.used_bytes))
                .once_for_each(filesystem)
                .lean(),
            costly("available_bytes", "Free for an ordinary user.", |m: &Mount, host| Some(m.usage(host)?.available_bytes))
                .once_for_each(filesystem)
                .partly_pooled(free_bytes)
                .lean(),
            costly("used_percent", "As df has it: used over used plus available, rounded up.", |m: &Mount, host| {
                m.usage(host)?.used_percent
            })
            .lean(),
            costly("inodes_used_percent", "", |m: &Mount, host| m.usage(host)?.inodes_used_percent).lean(),
            costly("inodes", "", |m: &Mount, host| m.usage(host)?.inodes).once_for_each(filesystem).partly_pooled(free_inodes),
            column("options", "The mount's and the filesystem's.", |m: &Mount| m.entry.options()),
            costly("unresponsive", "Asking for its size hangs.", Mount::is_unresponsive),
            column("covered", "Hidden by another mount.", |m: &Mount| m.entry.is_covered),
            column("image", "A read-only image such as a snap, which is always full.", Mount::is_image),
column("duplicate", "An overlay, or a further mount of a filesystem that another row shows. These come after the rest.", |m: &Mount| m.is_duplicate),
            column("root", "The directory of the filesystem that is mounted.", |m: &Mount| m.entry.root.clone()),
            column("device", "major:minor.", |m: &Mount| m.entry.device.clone()),
            column("mount_id", "", |m: &Mount| m.entry.id),
        ]
    }

    fn list(host: &Host, arguments: &Arguments, _: &Plan) -> Result<Listing<Mount>, ToolError> {
        let mut mounts = mount::list(host, arguments.all);
        mount::mark_duplicates(&mut mounts);
        Ok(mounts.into())
    }
}
