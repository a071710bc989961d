//! Which container or hypervisor the host runs in.

use std::ops::ControlFlow;

use super::{Host, optional};
use crate::answer::{Fix, Gap};

/// The start of a DMI string, and the hypervisor that it identifies.
const DMI_MARKS: [(&str, &str); 14] = [
    ("KVM", "kvm"),
    ("OpenStack", "kvm"),
    ("KubeVirt", "kvm"),
    ("Amazon EC2", "amazon"),
    ("Google Compute Engine", "google"),
    ("QEMU", "qemu"),
    ("VMware", "vmware"),
    ("VirtualBox", "oracle"),
    ("Xen", "xen"),
    ("Bochs", "bochs"),
    ("Parallels", "parallels"),
    ("BHYVE", "bhyve"),
    ("Virtual Machine", "microsoft"),
    ("Apple Virtualization", "apple"),
];

/// Where a container's manager writes its name.
const DECLARED: [&str; 2] = ["run/host/container-manager", "run/systemd/container"];

pub(super) fn detect(host: &Host) -> Option<String> {
    if let Some(known) = host.machine.virtualization.get() {
        return Some(known.clone());
    }
    let found = container(host).or_else(|| hypervisor(host).map(str::to_owned));
    // "none" is certain only if the files that would name a container could be checked.
    if found.as_deref() == Some("none") {
        for path in DECLARED {
            host.known("virtualization", optional(host.text(path)))?;
        }
    }
    match &found {
        // The answer is cached, since it takes a dozen reads and cannot change while this kernel runs.
        Some(name) if host.machine.is_live => {
            host.machine.virtualization.get_or_init(|| name.clone());
        }
        Some(_) => {}
        None => host.note(Gap::absent("virtualization", "neither the firmware nor the CPU says", Fix::NONE)),
    }
    found
}

pub fn is_container(host: &Host) -> bool {
    container(host).is_some()
}

fn container(host: &Host) -> Option<String> {
    let marked = [("run/.containerenv", "podman"), (".dockerenv", "docker")];
    let is_wsl = || host.text("proc/sys/kernel/osrelease").is_ok_and(|text| text.to_lowercase().contains("microsoft"));
    (DECLARED.iter().find_map(|path| host.text(path).ok().filter(|name| !name.is_empty())))
        .or_else(|| marked.iter().find(|(path, _)| host.exists(path)).map(|(_, name)| (*name).to_owned()))
        .or_else(|| (host.exists("proc/vz") && !host.exists("proc/bc")).then(|| "openvz".to_owned()))
        .or_else(|| is_wsl().then(|| "wsl".to_owned()))
}

fn hypervisor(host: &Host) -> Option<&'static str> {
    let holds = |path: &str, mark: &str| host.text(path).is_ok_and(|text| text.contains(mark));
    let dmi = ["product_name", "sys_vendor", "board_vendor", "bios_vendor"];
    let dmi: Vec<String> = dmi.iter().filter_map(|name| host.text(format!("sys/class/dmi/id/{name}")).ok()).collect();
    let by_dmi = dmi.iter().find_map(|text| DMI_MARKS.iter().find(|(mark, _)| text.starts_with(mark)));
    let has_flag = host.lines("proc/cpuinfo", |line| match line.starts_with("flags") {
        true => ControlFlow::Break(line.split_whitespace().any(|flag| flag == "hypervisor")),
        false => ControlFlow::Continue(()),
    });
    let clocks = "sys/devices/system/clocksource/clocksource0/available_clocksource";
    let signs = [
        (clocks, "kvm-clock", "kvm"),
        (clocks, "hyperv", "microsoft"),
        ("sys/hypervisor/type", "xen", "xen"),
        ("sys/firmware/devicetree/base/hypervisor/compatible", "kvm", "kvm"),
        ("sys/firmware/devicetree/base/compatible", "dummy-virt", "qemu"),
        ("sys/bus/acpi/devices/QEMU0002:00/hid", "QEMU", "qemu"),
        ("proc/sysinfo", "z/VM", "zvm"),
        ("proc/sysinfo", "KVM/Linux", "kvm"),
        ("proc/cpuinfo", "pSeries", "powervm"),
    ];
    let by_sign = || signs.iter().find(|(path, mark, _)| holds(path, mark)).map(|(.., name)| *name);
    match (by_dmi.map(|(_, name)| *name), has_flag.ok().flatten()) {
        // A cloud's bare-metal machines carry the same DMI strings as its virtual ones.
        (Some("amazon" | "google"), Some(false)) => Some("none"),
        (Some("amazon"), _) if dmi.iter().any(|text| text.contains(".metal")) => Some("none"),
        (Some("qemu"), _) => by_sign().or(Some("qemu")),
        (Some(name), _) => Some(name),
        (None, Some(true)) => by_sign().or(Some("vm-other")),
        (None, Some(false)) => Some("none"),
        (None, None) => {
            let firmware_is_readable = !dmi.is_empty() || host.exists("sys/firmware/devicetree/base/compatible");
            by_sign().or(firmware_is_readable.then_some("none"))
        }
    }
}
