//! Which disks the helper asks, and how. A stand-in plays smartctl here; `just lab` runs the real one on an NVMe drive.

use super::*;

/// It reports its arguments as the names of attributes that have failed.
const SMARTCTL: &str = r#"#!/bin/sh
case $* in */dev/sdb) echo '{"smartctl": {"messages": [{"string": "Device is in STANDBY mode, exit(2)"}]}}'; exit 2 ;; esac
echo "{\"smart_status\": {\"passed\": false}, \"ata_smart_attributes\": {\"table\": [{\"name\": \"$*\", \"when_failed\": \"now\"}]}}"
"#;

#[test]
fn a_disk_is_asked_so_that_it_does_not_wake_or_else_not_at_all() {
    scratch();
    std::fs::write("/mnt/smartctl", SMARTCTL).unwrap();
    sh("cd /mnt; mkdir upper work; install smartctl upper; mount -t overlay -o lowerdir=/usr/sbin,upperdir=upper,workdir=work sbin /usr/sbin
        mount -t tmpfs block /sys/block
        disk() { mkdir -p $2/$1/device/power; echo 8 >$2/$1/size; echo running >$2/$1/device/state; echo $3 >$2/$1/device/vendor
                 echo $4 >$2/$1/device/power/runtime_status; ln -s /mnt/$2/$1 /sys/block; }
        disk sda ata1 ATA active; disk sdb ata2 ATA active; disk sdc ata3 ATA suspended; disk sdd usb1 WD active
        disk sde session1 NETAPP active; disk nvme0n1 pci - active; disk vda virtio - active");
    let daemon = daemon_with_helper(&[]);
    let result = daemon.call("list_block_devices", json!({"fields": "name,health,problems", "sort": "name"}));
    assert_eq!(
        column(&result, "health"),
        json!(["failing", "failing", "asleep", "asleep", null, null, null]),
        "{result}"
    );
    let asked = |kind, name| {
        json!([format!(
            "--json --nocheck=standby --health --attributes --device={kind} /dev/{name} is past its threshold"
        )])
    };
    assert_eq!(row(&result, "name", "sda")["problems"], asked("sat", "sda"));
    assert_eq!(row(&result, "name", "nvme0n1")["problems"], asked("nvme", "nvme0n1"));
    assert_unavailable(&result, "the health of sdd", "could wake it");
    let report = daemon.call("check_run", json!({"module": "drives"}));
    assert!(
        crate::incidents::has(&report["findings"], json!({"target": "sda", "aspect": "health", "status": "BAD"})),
        "{report}"
    );
}
