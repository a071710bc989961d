//! The tools, one to a file, and the registry that every list of them is made from.

pub mod kit;

mod for_checks;

#[cfg(test)]
mod test_contract;

use std::sync::LazyLock;

pub use fleet_query::{conform_for_a_node, run_on_node};
pub use for_checks::{CheckedNode, check_table_query};
pub use kit::{Context, Reach, Tool};
use kit::{record, table};

/// Declares each tool's module, and lists the tool. `record` and `table` say which trait it implements.
macro_rules! tools {
    (core { $($core_kind:ident $core:ident::$core_tool:ident,)+ } others { $($kind:ident $module:ident::$tool:ident,)+ }) => {
        $(mod $core;)+
        $(mod $module;)+
        const CORE_COUNT: usize = [$(stringify!($core)),+].len();
        static REGISTRY: LazyLock<Vec<Box<dyn Tool>>> =
            LazyLock::new(|| vec![$($core_kind::<$core::$core_tool>(),)+ $($kind::<$module::$tool>(),)+]);
    };
}

tools! {
    core {
        record host_overview::HostOverview,
        record load_info::LoadInfo,
        table list_processes::ListProcesses,
        record get_process::GetProcess,
        table list_cgroups::ListCgroups,
        table list_mounts::ListMounts,
        table disk_usage::DiskUsage,
        record network_info::NetworkInfo,
        table list_sockets::ListSockets,
        record read_journal::ReadJournal,
        record read_dmesg::ReadDmesg,
        record read_log::ReadLog,
        record read_file::ReadFile,
        table list_systemd_units::ListSystemdUnits,
        record unit_status::UnitStatus,
        record check_run::CheckRun,
        record read_history::ReadHistory,
        table list_changes::ListChanges,
        table list_fleet::ListFleet,
        custom fleet_query::FleetQuery,
    }
    others {
        record system_info::SystemInfo,
        record memory_info::MemoryInfo,
        record cpu_info::CpuInfo,
        table list_block_devices::ListBlockDevices,
        table list_network_interfaces::ListNetworkInterfaces,
        table list_pci_devices::ListPciDevices,
        table list_usb_devices::ListUsbDevices,
        record kernel_info::KernelInfo,
        table list_kernel_modules::ListKernelModules,
        table list_packages::ListPackages,
        record list_dmi::ListDmi,
        table list_sensors::ListSensors,
        record boot_time::BootTime,
        table boot_blame::BootBlame,
        record boot_critical_chain::BootCriticalChain,
        table list_timers::ListTimers,
        table list_cron_jobs::ListCronJobs,
        table list_files::ListFiles,
        table list_users::ListUsers,
        table list_containers::ListContainers,
        table list_certificates::ListCertificates,
        table list_waits::ListWaits,
        table list_threads::ListThreads,
        record profile_process::ProfileProcess,
        table list_firewall_rules::ListFirewallRules,
        table list_database_sessions::ListDatabaseSessions,
        record check_list_modules::CheckListModules,
        record check_validate::CheckValidate,
        record check_explain::CheckExplain,
        record check_targets::CheckTargets,
    }
}

/// Registers a tool that implements [`Tool`] itself.
fn custom<T: Tool + Default + 'static>() -> Box<dyn Tool> {
    Box::new(T::default())
}

pub type Registry = &'static [Box<dyn Tool>];

/// Every tool, the core ones first.
pub fn registry() -> Registry {
    &REGISTRY
}

/// The few tools that are listed for a client with a cap on their number, or for a small model.
pub fn core() -> Registry {
    &REGISTRY[..CORE_COUNT]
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

#[cfg(test)]
mod tests;
