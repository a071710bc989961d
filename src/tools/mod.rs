//! The tools, one to a file, and the registry that every list of them is made from.

mod kit;
mod logs;

mod boot_blame;
mod boot_critical_chain;
mod boot_time;
mod check_explain;
mod check_list_modules;
mod check_run;
mod check_targets;
mod check_validate;
mod cpu_info;
mod disk_usage;
mod fleet_query;
mod get_process;
mod host_overview;
mod kernel_info;
mod list_block_devices;
mod list_cgroups;
mod list_changes;
mod list_dmi;
mod list_fleet;
mod list_kernel_modules;
mod list_mounts;
mod list_network_interfaces;
mod list_packages;
mod list_pci_devices;
mod list_processes;
mod list_sensors;
mod list_sockets;
mod list_systemd_units;
mod list_timers;
mod list_usb_devices;
mod load_info;
mod memory_info;
mod network_info;
mod read_dmesg;
mod read_history;
mod read_journal;
mod system_info;
mod unit_status;

#[cfg(test)]
mod test_contract;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

pub use fleet_query::Arguments as FleetArguments;
pub use kit::{Context, Input, Needs, NextInFleet, Share, Tool, ToolError};
use kit::{awaited, record, table};
pub use list_fleet::Node as RosterNode;

static REGISTRY: LazyLock<Vec<Box<dyn Tool>>> = LazyLock::new(|| {
    vec![
        awaited::<host_overview::HostOverview>(),
        record::<system_info::SystemInfo>(),
        record::<cpu_info::CpuInfo>(),
        record::<memory_info::MemoryInfo>(),
        record::<load_info::LoadInfo>(),
        table::<list_processes::ListProcesses>(),
        record::<get_process::GetProcess>(),
        table::<list_cgroups::ListCgroups>(),
        table::<list_block_devices::ListBlockDevices>(),
        table::<list_mounts::ListMounts>(),
        table::<disk_usage::DiskUsage>(),
        record::<network_info::NetworkInfo>(),
        table::<list_network_interfaces::ListNetworkInterfaces>(),
        table::<list_sockets::ListSockets>(),
        table::<list_pci_devices::ListPciDevices>(),
        table::<list_usb_devices::ListUsbDevices>(),
        record::<kernel_info::KernelInfo>(),
        table::<list_kernel_modules::ListKernelModules>(),
        table::<list_packages::ListPackages>(),
        record::<list_dmi::ListDmi>(),
        table::<list_sensors::ListSensors>(),
        record::<read_journal::ReadJournal>(),
        record::<read_dmesg::ReadDmesg>(),
        record::<boot_time::BootTime>(),
        table::<boot_blame::BootBlame>(),
        record::<boot_critical_chain::BootCriticalChain>(),
        table::<list_systemd_units::ListSystemdUnits>(),
        record::<unit_status::UnitStatus>(),
        table::<list_timers::ListTimers>(),
        awaited::<check_run::CheckRun>(),
        awaited::<check_list_modules::CheckListModules>(),
        awaited::<check_validate::CheckValidate>(),
        record::<check_explain::CheckExplain>(),
        awaited::<check_targets::CheckTargets>(),
        record::<read_history::ReadHistory>(),
        table::<list_changes::ListChanges>(),
        table::<list_fleet::ListFleet>(),
        Box::new(fleet_query::FleetQuery::default()),
    ]
});

pub type Registry = &'static [Box<dyn Tool>];

pub fn registry() -> Registry {
    &REGISTRY
}

pub fn names() -> Vec<String> {
    registry().iter().map(|tool| tool.about().name.to_owned()).collect()
}

/// The tool of this name, or else a message with the nearest name.
pub fn find(registry: Registry, name: &str) -> Result<&'static dyn Tool, String> {
    // Prompts that were written for checkfleet use its names.
    let own_name = name.strip_prefix("checkfleet_").map(|rest| format!("check_{rest}"));
    let found = registry.iter().find(|tool| tool.about().name == own_name.as_deref().unwrap_or(name)).map(Box::as_ref);
    found.ok_or_else(|| crate::text::suggest::unknown("tool", name, registry.iter().map(|tool| tool.about().name)))
}
