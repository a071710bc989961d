use super::kit::{About, Column, Listing, NoArguments, TableTool, column};
use crate::answer::ToolError;
use crate::host::Host;
use crate::host::block::{self, BlockDevice as Row};
use crate::platform::sources;
use crate::query::{Order, Plan};

pub struct ListBlockDevices;

impl TableTool for ListBlockDevices {
    const ABOUT: &'static About = &About {
        name: "list_block_devices",
        title: "Block devices",
        description: "Disks, partitions, RAID and LVM devices. Use it for the storage layout, a degraded array, or \
            (with the rate fields) a busy or slow disk.",
        source: &sources::BLOCK_DEVICES,
        example: r#"{"sort": "-utilization_percent", "fields": ["name", "utilization_percent", "write_latency_seconds"]}"#,
    };
    const ORDER: &'static [Order] = &[Order::Descending("missing_members"), Order::Ranked("type", &["*", "loop"])];
    const IDENTITY: &'static [&'static str] = &["name"];
    type Request = NoArguments;
    type Row = Row;

    fn columns() -> Vec<Column<Row>> {
        let mut columns = vec![
            column("name", "As lsblk has it.", |d: &Row| d.name.clone()).lean(),
            column("type", "disk, part, lvm, crypt, mpath, raid1, loop, rom and so on.", |d: &Row| d.kind.clone())
                .lean(),
            column("parent", "The first of its parents.", |d: &Row| d.parents.as_ref()?.first().cloned()).lean(),
            column("size_bytes", "", |d: &Row| d.size_bytes).lean(),
            column("model", "", |d: &Row| d.model.clone()).lean(),
            column("fstype", "", |d: &Row| d.fstype.clone()).lean(),
            column("mount_points", "", |d: &Row| d.mount_points.clone()).lean(),
            column(
                "state",
                "An md array's (degraded, clean) or a controller's (live, running, offline).",
                |d: &Row| d.state.clone(),
            )
            .lean(),
            column("serial", "", |d: &Row| d.serial.clone()),
            column("rotational", "", |d: &Row| d.rotational),
            column("transport", "", |d: &Row| d.transport.clone()),
            column("read_only", "", |d: &Row| d.read_only),
            column("removable", "", |d: &Row| d.removable),
            column("parents", "Every device that it is built on.", |d: &Row| d.parents.clone()),
            column("kernel_name", "As the kernel log has it, such as dm-0.", |d: &Row| d.kernel_name.clone()),
            column("device", "major:minor.", |d: &Row| d.number.clone()),
            column("label", "", |d: &Row| d.label.clone()),
            column("uuid", "", |d: &Row| d.uuid.clone()),
            column("missing_members", "Disks that an md array lacks.", |d: &Row| d.missing_members),
            column("sync_action", "What an md array is doing: idle, resync, recover.", |d: &Row| d.sync_action.clone()),
        ];
        columns.extend(rate_columns());
        columns
    }

    fn list(host: &Host, _: &NoArguments, plan: &Plan) -> Result<Listing<Row>, ToolError> {
        Ok(block::list(host, rate_columns().iter().any(|column| plan.uses(column.name()))).into())
    }
}

fn rate_columns() -> [Column<Row>; 8] {
    [
        column("reads_per_second", "", |d: &Row| Some(d.rates.as_ref()?.reads_per_second)),
        column("writes_per_second", "", |d: &Row| Some(d.rates.as_ref()?.writes_per_second)),
        column("read_bytes_per_second", "", |d: &Row| Some(d.rates.as_ref()?.read_bytes_per_second)),
        column("write_bytes_per_second", "", |d: &Row| Some(d.rates.as_ref()?.write_bytes_per_second)),
        column("utilization_percent", "Time with a request in flight. An SSD can do more at 100.", |d: &Row| {
            Some(d.rates.as_ref()?.utilization_percent)
        }),
        column("read_latency_seconds", "The mean; absent if nothing was read.", |d: &Row| {
            d.rates.as_ref()?.read_latency_seconds
        }),
        column("write_latency_seconds", "The mean; absent if nothing was written.", |d: &Row| {
            d.rates.as_ref()?.write_latency_seconds
        }),
        column("in_flight", "Requests not yet completed.", |d: &Row| Some(d.rates.as_ref()?.in_flight)),
    ]
}
