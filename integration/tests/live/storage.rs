use crate::support::*;

/// A loop device with ext4 on it. It detaches itself when the test's mounts go.
pub fn mount_disk(directory: &str) -> String {
    sh(&format!(
        "cd {directory}; truncate -s 48M image; mkfs.ext4 -q -m 20 -N 512 image; mkdir 'a disk'; mount -o loop image 'a disk'
         head -c 9M /dev/urandom >'a disk/data'; sync -f 'a disk'"
    ));
    format!("{directory}/a disk")
}

#[test]
fn mounts_agree_with_df_and_findmnt() {
    let directory = scratch();
    let disk = mount_disk(directory);
    let small = format!("{directory}/small");
    sh(&format!(
        "mkdir {small}; mount -t tmpfs -o size=1M,nr_inodes=10 small {small}; touch {small}/{{1..6}}; mount -o remount,ro {small}"
    ));
    let result = call("list_mounts", json!({"all": true, "fields": "*", "limit": 100_000}));
    assert_eq!(result["total"], sh_json("wc -l </proc/thread-self/mountinfo"));
    for path in [&disk, &small] {
        let df = |column: &str| sh_json(&format!("df -B1 --output={column} '{path}' | tail -1 | tr -d %"));
        let findmnt = |column: &str| sh(&format!("findmnt -no {column} '{path}'"));
        let expected = json!({
            "size_bytes": df("size"), "used_bytes": df("used"), "available_bytes": df("avail"), "used_percent": df("pcent"),
            "inodes_used_percent": df("ipcent"), "source": findmnt("SOURCE"), "fstype": findmnt("FSTYPE"),
            "options": findmnt("OPTIONS").split(',').collect::<Vec<_>>(), "read_only": *path == small,
        });
        assert_fields(row(&result, "mount_point", path.as_str()), expected);
    }
}

#[test]
fn really_covered_mounts_are_told_from_visible_ones() {
    let directory = scratch();
    sh(&format!(
        "cd {directory}; mkdir -p a b/c; mount -t tmpfs -o size=1M below a; mount -t tmpfs -o size=2M top a
         mount -t tmpfs -o size=3M deeper b/c; mount -t tmpfs -o size=4M above b; mkdir b/c"
    ));
    let result = call("list_mounts", json!({"where": format!("mount_point ~ ^{directory}/[ab]"), "sort": "source"}));
    assert_eq!(column(&result, "source"), json!(["above", "below", "deeper", "top"]));
    assert_eq!(column(&result, "size_bytes"), json!([4 << 20, null, null, 2 << 20]));
}

#[test]
fn under_a_host_root_a_mount_that_was_not_passed_in_has_no_sizes() {
    let directory = scratch();
    let output = sh(&format!(
        "cd {directory}; mkdir host seen unseen unseen2 a b; mount -t tmpfs -o size=1M seen seen
         unshare --pid --fork --mount-proc bash -ec 'mount --rbind / host; mount -t tmpfs -o size=2M unseen unseen
             mount -t overlay -o lowerdir=a:b unseen2 unseen2
             {BINARY} --config /dev/null --host-root host call list_mounts \"$0\"; :' '{}'",
        json!({"where": format!("mount_point ~ ^{directory}/(un)?seen"), "sort": "source"})
    ));
    let result = serde_json::from_str(&output).unwrap();
    assert_eq!(column(&result, "size_bytes"), json!([1 << 20, null, null]));
    assert_unavailable(&result, "unseen", "not visible");
}

#[test]
fn block_devices_agree_with_lsblk() {
    let disk = mount_disk(scratch());
    let own = sh(&format!("basename \"$(findmnt -no SOURCE '{disk}')\""));
    let listing = sh_json("lsblk -J -b -l -o NAME,TYPE,SIZE,RO,ROTA,PKNAME,MAJ:MIN,MOUNTPOINTS");
    let result = call("list_block_devices", all_fields());
    // Other tests' loop devices come and go.
    let is_steady = |device: &&Value| device["type"] != "loop" || device["name"] == own;
    for device in
        listing["blockdevices"].as_array().unwrap().iter().filter(is_steady).filter(|device| device["size"] != 0)
    {
        let ours = row(&result, "name", device["name"].clone());
        let expected = json!({
            "type": device["type"], "size_bytes": device["size"], "read_only": device["ro"], "rotational": device["rota"],
            "device": device["maj:min"],
        });
        assert_fields(ours, expected);
        let mut mounted = device["mountpoints"].as_array().unwrap().iter().filter(|place| !place.is_null());
        assert!(mounted.all(|place| ours["mount_points"].as_array().unwrap().contains(place)), "{ours}");
    }
    assert_fields(row(&result, "name", own), json!({"fstype": "ext4", "mount_points": [disk], "size_bytes": 48 << 20}));
}

#[test]
fn a_writer_shows_in_its_own_rates_and_in_its_disks() {
    let disk = mount_disk(scratch());
    let script =
        format!("exec 3>'{disk}/log'; while :; do printf '%4096s' '' >'{disk}/block'; sync '{disk}/block'; done");
    let writer = Process::spawn(&mut shell(&script));
    let writes = |tool: &str, condition: String| {
        let found = call(tool, json!({"where": [condition, "write_bytes_per_second > 1KiB/s"], "fields": "*"}));
        rows(&found).first().cloned()
    };
    wait_for("the process's writes", || writes("list_processes", format!("pid = {}", writer.pid())));
    let device = wait_for("the disk's writes", || writes("list_block_devices", format!("mount_points = {disk}")));
    assert!(
        device["writes_per_second"].as_f64() > Some(0.0) && device["write_latency_seconds"].is_number(),
        "{device}"
    );
}

#[test]
fn a_sum_counts_a_filesystem_once_however_often_it_is_mounted() {
    let root = scratch();
    sh(&format!(
        "cd {root}; mkdir a b bound part lower merged; mount -t tmpfs -o size=4m none a; mount -t tmpfs -o size=2m none b
         mkdir a/upper a/work; mount --bind a bound; mount --bind a/upper part
         mount -t overlay -o lowerdir={root}/lower,upperdir={root}/a/upper,workdir={root}/a/work none merged"
    ));
    let (ours, figures) =
        (json!([format!("mount_point = {root}/*"), "covered = false"]), "sum(size_bytes), avg(size_bytes)");
    let all = call("list_mounts", json!({"where": ours, "fields": figures}));
    assert_eq!(all["rows"], json!([{"count": 5, "sum(size_bytes)": 6 << 20, "avg(size_bytes)": 3 << 20}]));
    let each = call("list_mounts", json!({"where": ours, "fields": figures, "group_by": "mount_point"}));
    assert_eq!(column(&each, "sum(size_bytes)"), json!([4 << 20, 2 << 20, 4 << 20, 4 << 20, 4 << 20]));
}

#[test]
fn a_sum_counts_the_free_space_of_a_zfs_pool_once() {
    enter_namespaces();
    // A tmpfs stands in for each dataset, with the figures that ZFS gives: its size is what it holds plus what is free.
    // tank has 8 MiB free, of which a quota leaves its first dataset 1.
    let datasets = [("tank/quota", 1, 1), ("tank", 2, 8), ("tank/db/wal", 3, 8), ("backup/db", 1, 4)];
    let (mut tree, mut table) = (Tree::new(), String::new());
    for (number, (name, used, free)) in datasets.into_iter().enumerate() {
        tree = tree.dir(number.to_string());
        let (place, size) = (format!("{}/{number}", tree.root()), used + free);
        sh(&format!(
            "mount -t tmpfs -o size={size}m,nr_inodes={} none {place}; head -c {used}M /dev/zero >{place}/data",
            2 + 100 * free
        ));
        table += &format!("2{number} 1 0:5{number} / /{number} rw - zfs {name} rw\n");
    }
    let tree = tree.file("proc/self/mountinfo", table + "30 1 0:51 / /bound rw - zfs tank rw\n").dir("bound");
    sh(&format!("cd {}; mount --bind 1 bound", tree.root()));
    let query =
        json!({"group_by": "fstype", "fields": "sum(size_bytes), sum(used_bytes), sum(available_bytes), sum(inodes)"});
    let expected = json!({
        "count": 5, "sum(size_bytes)": 19 << 20, "sum(used_bytes)": 7 << 20, "sum(available_bytes)": 12 << 20, "sum(inodes)": 1208,
    });
    assert_fields(&rows(&tree.call("list_mounts", query.clone()))[0], expected.clone());
    assert_fields(&rows(&tree.call("fleet_query", json!({"tool": "list_mounts", "merge": query})))[0], expected);
    let each = tree.call("list_mounts", json!({"group_by": "source", "sort": "source", "fields": "sum(size_bytes)"}));
    assert_eq!(column(&each, "sum(size_bytes)"), json!([5 << 20, 10 << 20, 11 << 20, 2 << 20]));
    sh(&format!("cd {}; umount bound 0 1 2 3", tree.root()));
}

#[test]
fn overlays_and_bind_mounts_come_after_every_filesystem() {
    let root = scratch();
    sh(&format!(
        "cd {root}; mkdir full zz-empty lower; mount -t tmpfs -o size=4m none full; mount -t tmpfs none zz-empty
         head -c 3M /dev/zero >full/data
         for n in 1 2 3; do mkdir b$n c$n full/u$n full/w$n; mount --bind full/u$n b$n
           mount -t overlay -o lowerdir={root}/lower,upperdir={root}/full/u$n,workdir={root}/full/w$n none c$n; done"
    ));
    let result =
        call("list_mounts", json!({"where": [format!("mount_point = {root}/*"), "covered = false"], "fields": "*"}));
    assert_eq!(column(&result, "mount_point").as_array().unwrap()[..2], ["/mnt/full", "/mnt/zz-empty"]);
    assert_eq!(column(&result, "duplicate"), json!([false, false, true, true, true, true, true, true]));
}
