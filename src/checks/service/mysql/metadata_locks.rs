//! Who is in the way of each wait for a metadata lock. The server lists the locks, and not which of them conflict.

use std::collections::HashMap;

use super::fields::Fields;

/// Every lock on each object that someone waits for.
pub(super) const METADATA_LOCKS: &str = "SELECT processlist_id AS id, locks.object_type, locks.object_schema, locks.object_name, \
    lock_type, lock_status FROM performance_schema.metadata_locks locks \
    JOIN (SELECT DISTINCT object_type, object_schema, object_name FROM performance_schema.metadata_locks WHERE lock_status = 'PENDING') wanted \
        ON wanted.object_type = locks.object_type AND wanted.object_schema <=> locks.object_schema AND wanted.object_name <=> locks.object_name \
    JOIN performance_schema.threads ON thread_id = owner_thread_id ORDER BY lock_status LIMIT 4000";

pub(super) struct Wait {
    pub waiter: u64,
    pub holders: Vec<u64>,
    pub object: String,
}

pub(super) fn waits(rows: &[Fields], most_holders: usize) -> Vec<Wait> {
    let mut by_object: HashMap<_, Vec<(u64, &str, bool)>> = HashMap::new();
    for row in rows {
        let object = ["object_type", "object_schema", "object_name"].map(|column| row.raw(column));
        let lock = || Some((row.raw("id")?.parse().ok()?, row.raw("lock_type")?, row.raw("lock_status")? == "PENDING"));
        by_object.entry(object).or_default().extend(lock());
    }
    let mut waits = Vec::new();
    for ([kind, schema, name], locks) in &by_object {
        // A user-level lock has no schema. Its name is data, and is left out.
        let of = schema.zip(*name).map(|(schema, name)| format!(" of {schema}.{name}")).unwrap_or_default();
        let object = format!("the {} metadata lock{of}", kind.unwrap_or_default().to_lowercase());
        for (waiter, wanted, _) in locks.iter().filter(|(.., is_pending)| *is_pending) {
            let in_the_way = |are_pending: bool| {
                let others = locks.iter().filter(|(id, own, is_pending)| {
                    id != waiter && *is_pending == are_pending && conflict(wanted, own)
                });
                Vec::from_iter(others.map(|(id, ..)| *id).take(most_holders))
            };
            // A lock that could be granted still waits behind an earlier request that conflicts with it.
            let holders =
                Some(in_the_way(false)).filter(|holders| !holders.is_empty()).unwrap_or_else(|| in_the_way(true));
            waits.push(Wait { waiter: *waiter, holders, object: object.clone() });
        }
    }
    waits
}

fn conflict(one: &str, other: &str) -> bool {
    let writes = |kind: &str| kind.starts_with("SHARED_WRITE");
    let forbids = |held: &str, wanted: &str| match held {
        "EXCLUSIVE" => true,
        "SHARED_NO_READ_WRITE" => !matches!(wanted, "SHARED" | "SHARED_HIGH_PRIO"),
        "SHARED_NO_WRITE" => writes(wanted) || matches!(wanted, "SHARED_NO_WRITE" | "SHARED_UPGRADABLE"),
        "SHARED_READ_ONLY" => writes(wanted),
        "SHARED_UPGRADABLE" => wanted == held,
        "INTENTION_EXCLUSIVE" => wanted == "SHARED",
        // MariaDB's locks of FLUSH TABLES WITH READ LOCK and of BACKUP STAGE hold up statements of other kinds.
        _ => {
            ["BACKUP_FTWRL", "BACKUP_WAIT", "BACKUP_FLUSH"].iter().any(|start| held.starts_with(start))
                && wanted != held
        }
    };
    forbids(one, other) || forbids(other, one)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holders(locks: &[(&str, &str)]) -> Vec<(u64, Vec<u64>)> {
        let row = |((kind, status), id): (&(&str, &str), u64)| {
            Fields::of(
                [("id", id.to_string().as_str()), ("lock_type", kind), ("lock_status", status)]
                    .map(|(name, value)| (name.into(), value.into())),
            )
        };
        waits(&Vec::from_iter(locks.iter().zip(1..).map(row)), 16)
            .into_iter()
            .map(|wait| (wait.waiter, wait.holders))
            .collect()
    }

    #[test]
    fn only_a_lock_that_conflicts_is_in_the_way() {
        let dump = [("SHARED_READ", "GRANTED"), ("SHARED_WRITE", "GRANTED"), ("SHARED_READ_ONLY", "PENDING")];
        assert_eq!(holders(&dump), [(3, vec![2])]);
        let migration = [
            ("SHARED_READ", "GRANTED"),
            ("EXCLUSIVE", "PENDING"),
            ("SHARED_READ", "PENDING"),
            ("SHARED_READ", "PENDING"),
        ];
        assert_eq!(holders(&migration), [(2, vec![1]), (3, vec![2]), (4, vec![2])]);
    }
}
