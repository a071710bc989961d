//! What the answers of a server that holds data mean.

use super::Redis;
use super::info::Info;
use crate::answer::Status;
use crate::checks::kit::{Finding, TargetName, Thresholds, Unmeasured, percent, sanitize, show_amount};

const CLUSTER_SLOTS: f64 = 16_384.0;
/// A cache is over its limit for a moment after any large write, and a failover pauses writes for some seconds.
const LONGER_THAN_USUAL_MS: f64 = 60_000.0;

pub fn judge(settings: &Redis, info: &Info, target_name: TargetName) -> Vec<Finding> {
    let mut findings = vec![settings.memory(info, target_name)];
    findings.extend(persistence(info, target_name));
    findings.extend(writes(info, target_name));
    findings.extend(link_to_master(info, target_name));
    // `redis-cli --rdb` takes a backup as a replica does, and listens on no port.
    let replicas = info.numbered("slave").filter(|replica| replica.text("port") != Some("0"));
    findings.extend(replicas.map(|replica| settings.replica(info, &replica, target_name)));
    findings
}

fn persistence(info: &Info, target_name: TargetName) -> Option<Finding> {
    let (subject, has_failed) = (target_name.about("persistence"), |key: &&str| info.text(key) == Some("err"));
    if let Some(key) = ["rdb_last_bgsave_status", "aof_last_write_status"].into_iter().find(has_failed) {
        return Some(subject.is(Status::Bad, format!("its last write to disk failed ({key})")));
    }
    (has_failed(&"aof_last_bgrewrite_status") && info.number("aof_enabled") == Some(1.0)).then(|| {
        subject.is(Status::Warn, "its last rewrite of the append-only file failed, so that file keeps growing")
    })
}

fn writes(info: &Info, target_name: TargetName) -> Option<Finding> {
    let subject = target_name.about("writes");
    // INFO has this count only if min-replicas-to-write is set, and does not say to what.
    if info.text("role") == Some("master") && info.number("min_slaves_good_slaves") == Some(0.0) {
        return Some(
            subject.is(Status::Bad, "it refuses writes: min-replicas-to-write is set, and no replica is in step"),
        );
    }
    if info.text("master_failover_state").is_some_and(|state| state != "no-failover") {
        return Some(subject.is(Status::Warn, "it holds writes back until a FAILOVER ends"));
    }
    let paused_ms = info.number("paused_timeout_milliseconds").filter(|left| *left >= LONGER_THAN_USUAL_MS)?;
    let left = show_amount((paused_ms / 1e3).round(), "seconds");
    Some(subject.is(Status::Warn, format!("CLIENT PAUSE holds writes back for another {left}")))
}

/// It gives `None` for a server that is no replica.
fn link_to_master(info: &Info, target_name: TargetName) -> Option<Finding> {
    let subject = target_name.about("replication");
    Some(match (info.text("master_link_status")?, info.number("master_sync_in_progress") == Some(1.0)) {
        ("up", _) => subject.is(Status::Ok, "its link to its master is up"),
        (_, true) => subject.is(Status::Warn, "it is taking a full copy from its master"),
        (_, false) => subject.is(Status::Bad, "its link to its master is down"),
    })
}

/// Judges the answer to CLUSTER INFO.
pub fn cluster(answer: &Result<Info, Unmeasured>, target_name: TargetName) -> Finding {
    let subject = target_name.about("cluster");
    let info = match answer {
        Ok(info) => info,
        Err(why) => return subject.unmeasured(why),
    };
    let slots = ["ok", "pfail"].map(|state| info.number(&format!("cluster_slots_{state}")));
    let (Some(state), [Some(served), Some(suspect)]) = (info.text("cluster_state"), slots) else {
        return subject.unmeasured("CLUSTER INFO does not give its state");
    };
    let unserved = CLUSTER_SLOTS - served - suspect;
    if state != "ok" {
        let message = format!("it answers CLUSTERDOWN; {unserved} slots have no master, and {suspect} a silent one");
        subject.is(Status::Bad, message)
    } else if unserved > 0.0 {
        // With cluster-require-full-coverage off, the state stays ok while some keys cannot be reached.
        subject.is(Status::Bad, format!("{unserved} of {CLUSTER_SLOTS} slots have no master"))
    } else if suspect > 0.0 {
        subject.is(Status::Warn, format!("the master of {suspect} slots does not answer this node"))
    } else {
        subject.is(Status::Ok, format!("all {CLUSTER_SLOTS} slots are served"))
    }
}

/// The share of the keys that the server's policy lets it evict, from 0 to 1.
fn evictable_share(info: &Info, policy: &str) -> f64 {
    let total = |key| info.numbered("db").filter_map(|database| database.number(key)).sum::<f64>();
    match policy.split('-').next() {
        Some("allkeys") => 1.0,
        Some("volatile") => total("expires") / total("keys").max(1.0),
        _ => 0.0,
    }
}

impl Redis {
    fn memory(&self, info: &Info, target_name: TargetName) -> Finding {
        let subject = target_name.about("memory");
        let Some(used) = info.number("used_memory") else { return subject.unmeasured("INFO does not give it") };
        let most = info.number("maxmemory").unwrap_or_default();
        // The buffers for replicas and for the append-only file do not count against maxmemory.
        let counted = used - info.number("mem_not_counted_for_evict").unwrap_or_default();
        let Some(share) = percent(counted, most) else {
            return subject
                .is(Status::Ok, format!("it uses {}, and has no maxmemory", show_amount(used, "bytes")))
                .with_value(used, "bytes");
        };
        let policy = sanitize(info.text("maxmemory_policy").unwrap_or("unknown"));
        let message = format!(
            "it uses {} of {}, {share}%, with the policy {policy}",
            show_amount(counted, "bytes"),
            show_amount(most, "bytes")
        );
        let evictable = evictable_share(info, &policy);
        // A replica leaves maxmemory to its master.
        let is_over = counted > most && info.text("role") == Some("master");
        let has_stayed_over =
            info.number("current_eviction_exceeded_time").is_some_and(|ms| ms >= LONGER_THAN_USUAL_MS);
        let (status, meaning) = if is_over && evictable == 0.0 {
            (Status::Bad, "it has nothing to evict, and refuses writes")
        } else if is_over && has_stayed_over {
            (Status::Warn, "eviction has not kept up for over a minute")
        } else if evictable > 0.0 && share * (1.0 - evictable) < self.mem_warn_pct {
            (Status::Ok, "it evicts keys to make room")
        } else {
            return subject.measures(share, Thresholds::rising("percent", self.mem_warn_pct, None), message);
        };
        subject.is(status, format!("{message}; {meaning}")).with_value(share, "percent")
    }

    fn replica(&self, info: &Info, replica: &Info, target_name: TargetName) -> Finding {
        let subject = target_name.about("replication");
        let name = sanitize(&["ip", "port"].map(|key| replica.text(key).unwrap_or("?")).join(":"));
        let offsets = info.number("master_repl_offset").zip(replica.number("offset"));
        let Some((written, confirmed)) = offsets.filter(|_| replica.text("state") == Some("online")) else {
            return subject.is(Status::Warn, format!("the replica {name} is taking a full copy"));
        };
        // A replica confirms its offset once a second, so one that is in step seems a second's writes behind.
        let per_replica = info.number("instantaneous_output_repl_kbps").zip(info.number("connected_slaves"));
        let kib_a_second =
            per_replica.map(|(all, count)| all / count.max(1.0)).or(info.number("instantaneous_input_kbps"));
        let unconfirmed = kib_a_second.filter(|_| replica.number("lag").is_some_and(|seconds| seconds <= 1.0));
        let lag = (written - confirmed - unconfirmed.unwrap_or_default() * 1024.0).max(0.0).round();
        let thresholds = Thresholds::rising("bytes", self.lag_warn_bytes as f64, self.lag_crit_bytes as f64);
        subject.measures(lag, thresholds, format!("the replica {name} is {} behind", show_amount(lag, "bytes")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::kit::{one_per_aspect, outline};

    fn faults(lines: &str) -> Vec<String> {
        let info = Info::of(&format!("role:master used_memory:1 {lines}").replace(' ', "\r\n"));
        let findings = one_per_aspect(judge(&Redis::default(), &info, TargetName("db")));
        outline(findings.into_iter().filter(|finding| !finding.is_ok()).collect())
    }

    #[test]
    fn a_replica_is_behind_only_by_what_it_has_had_time_to_confirm() {
        let busy = "master_repl_offset:200000000 connected_slaves:2 instantaneous_output_repl_kbps:80000";
        let with = |replica: &str| faults(&format!("{busy} slave0:state=online,offset=200000000 slave1:{replica}"));
        assert_eq!(with("state=online,offset=160000000,lag=1"), [""; 0]);
        assert_eq!(with("state=online,offset=160000000,lag=5"), ["WARN db replication"]);
        assert_eq!(with("state=online,offset=1,lag=0"), ["BAD db replication"]);
        assert_eq!(with("port=6380,state=wait_bgsave,offset=0"), ["WARN db replication"]);
        assert_eq!(with("port=0,state=wait_bgsave,offset=0"), [""; 0]);
    }

    #[test]
    fn memory_is_a_fault_only_as_far_as_it_cannot_be_evicted() {
        for (lines, expected) in [
            ("used_memory:101 maxmemory_policy:allkeys-lfu", ""),
            ("used_memory:101 maxmemory_policy:allkeys-lfu current_eviction_exceeded_time:60000", "WARN db memory"),
            ("used_memory:99 maxmemory_policy:volatile-lru db0:keys=9,expires=0 db3:keys=90,expires=90", ""),
            ("used_memory:99 maxmemory_policy:volatile-lru db0:keys=99,expires=1", "WARN db memory"),
            ("used_memory:101 maxmemory_policy:volatile-ttl db0:keys=99,expires=0", "BAD db memory"),
            ("used_memory:101 maxmemory_policy:noeviction role:slave", "WARN db memory"),
            ("used_memory:101 maxmemory_policy:noeviction mem_not_counted_for_evict:30", ""),
        ] {
            assert_eq!(faults(&format!("maxmemory:100 {lines}")).concat(), expected, "{lines}");
        }
    }

    #[test]
    fn a_failed_rewrite_and_a_stuck_failover_are_warned_of() {
        assert_eq!(faults("aof_enabled:1 aof_last_bgrewrite_status:err"), ["WARN db persistence"]);
        assert_eq!(faults("aof_enabled:0 aof_last_bgrewrite_status:err master_failover_state:no-failover"), [""; 0]);
        assert_eq!(faults("master_failover_state:waiting-for-sync"), ["WARN db writes"]);
    }
}
