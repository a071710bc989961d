use std::time::Duration;

use jiff::Timestamp;

use super::kit::{self, About, Column, Context, Listing, NoArguments, TableTool, Uses, column};
use crate::answer::{Failure, ToolError};
use crate::helper::Reply;
use crate::host::block::{self, BlockDevice as Row};
use crate::host::{Host, disk_health};
use crate::platform::sources;
use crate::query::{Order, Plan};

/// However many callers there are, the disks are asked once in this time.
const HEALTH_KEPT_FOR: Duration = Duration::from_secs(5);

pub struct ListBlockDevices;

/// The helper's reply, if the query needs it.
pub struct Health(Option<Reply>);

impl kit::Request for Health {
    type Arguments = NoArguments;

    fn parse(_: NoArguments, _: Timestamp) -> Result<Self, ToolError> {
        Ok(Self(None))
    }
}

impl TableTool for ListBlockDevices {
    const ABOUT: &'static About = &About {
        name: "list_block_devices",
        title: "Block devices",
        description: "Disks, partitions, RAID and LVM devices. Use it for the storage layout, a degraded array, or \
            a busy, slow or failing disk.",
        source: &sources::BLOCK_DEVICES,
        example: r#"{"sort": "-utilization_percent", "fields": ["name", "utilization_percent", "write_latency_seconds"]}"#,
    };
    const ORDER: &'static [Order] = &[Order::Descending("missing_members"), Order::Ranked("type", &["*", "loop"])];
    const IDENTITY: &'static [&'static str] = &["name"];
    type Request = Health;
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
        columns.extend(health_columns());
        columns
    }

    async fn fetch(context: &Context<'_>, _: Health, uses: Uses<'_>) -> Result<Health, Failure> {
        if !health_columns().iter().any(|column| uses(column.name())) {
            return Ok(Health(None));
        }
        Ok(Health(Some(context.workers.helper().disk_health(HEALTH_KEPT_FOR, context.timeout.mul_f64(0.85)).await)))
    }

    fn list(host: &Host, Health(reply): &Health, plan: &Plan) -> Result<Listing<Row>, ToolError> {
        let mut devices = block::list(host, rate_columns().iter().any(|column| plan.uses(column.name())));
        // A host whose disks are all virtual has no health to lack.
        if let Some(reply) =
            reply.as_ref().filter(|_| devices.iter().any(|device| block::is_drive(&device.kernel_name)))
        {
            let mut health = disk_health::read(host, reply).unwrap_or_default();
            devices.iter_mut().for_each(|device| device.health = health.remove(&device.kernel_name));
        }
        Ok(devices.into())
    }
}

fn health_columns() -> [Column<Row>; 7] {
    [
        column("health", "By SMART or NVMe. A disk that is asleep is not asked.", |d: &Row| {
            Some(d.health.as_ref()?.verdict())
        })
        .one_of(&disk_health::VERDICTS),
        column("problems", "What is behind its health.", |d: &Row| {
            Some(d.health.as_ref()?.problems.clone()).filter(|all| !all.is_empty())
        }),
        column("wear_percent", "Of an SSD's rated life. It can pass 100.", |d: &Row| d.health.as_ref()?.wear_percent),
        column("media_errors", "Reads that could not be corrected, in its whole life.", |d: &Row| {
            d.health.as_ref()?.media_errors
        }),
        column("pending_sectors", "Those that cannot be read now.", |d: &Row| d.health.as_ref()?.pending_sectors),
        column("reallocated_sectors", "", |d: &Row| d.health.as_ref()?.reallocated_sectors),
        column("temperature_celsius", "", |d: &Row| d.health.as_ref()?.temperature_celsius),
    ]
    .map(|column| column.source(&sources::DISK_HEALTH))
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
